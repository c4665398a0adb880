#!/bin/sh
# Makes the virtual environment, also where Debian's Python lacks its venv package.
set -eu
python=$1
venv=$2

[ -x "$venv/bin/pip" ] && exit 0
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "meshwatch needs Python 3.11 or newer: try \`make PYTHON=python3.12\`." >&2
    exit 1
fi
echo "Making a virtual environment in $venv."
if "$python" -c 'import ensurepip' 2>/dev/null; then
    "$python" -m venv "$venv"
else
    echo "This Python has no pip to give it: unpacking Debian's into $venv."
    "$python" -m venv --without-pip "$venv"
    "$(dirname "$0")/unpack-deb.sh" python3-pip-whl "$venv/debian"
    wheel=$(echo "$venv"/debian/usr/share/python-wheels/pip-*.whl)
    "$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
fi
