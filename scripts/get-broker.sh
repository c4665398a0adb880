#!/bin/sh
# Makes sure that the lab finds a nats-server.
set -eu
venv=$1

if PATH="$PATH:$venv/bin:/usr/sbin" command -v nats-server >/dev/null; then
    exit 0
elif command -v apt-get >/dev/null; then
    echo "nats-server is missing: unpacking Debian's package into $venv."
    "$(dirname "$0")/unpack-deb.sh" nats-server "$venv/debian"
    cp "$venv"/debian/usr/*bin/nats-server "$venv/bin/"
elif command -v brew >/dev/null; then
    echo "nats-server is missing: installing it with Homebrew."
    brew install nats-server
else
    echo "nats-server is missing. Install it with your system's package manager." >&2
    exit 1
fi
