#!/bin/sh
# Builds the wheel, installs it in a fresh environment outside the checkout, and runs the lab there.
set -eu
checkout=$(pwd)
bin=$(cd "$1/bin" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$work" .
cd "$work"
"$bin/python" -m venv --without-pip fresh
"$bin/pip" --python fresh/bin/python install --quiet --disable-pip-version-check --no-compile \
    -c "$checkout/constraints.txt" meshwatch-*.whl

# The checkout's environment lends only its nats-server, from the end of the path.
export PATH="$work/fresh/bin:$PATH:$bin" XDG_DATA_HOME="$work/data" XDG_CONFIG_HOME="$work/config"
meshwatch --version
meshwatch run --lab --ci --strict >report.txt || { cat report.txt; exit 1; }
tail -n 1 report.txt

package=$(echo fresh/lib/*/site-packages/meshwatch)
for folder in themes conformance; do
    diff -r "$checkout/$folder" "$package/shipped/$folder"
done
diff -r -x __pycache__ -x shipped "$checkout/src/meshwatch" "$package"
