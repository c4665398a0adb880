#!/bin/sh
# Unpacks a Debian package into a folder. Needs no root and starts no service.
set -eu
package=$1
mkdir -p "$2"
destination=$(cd "$2" && pwd)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Package lists of our own, since a fresh machine has none and only root may fill them.
mkdir -p lists/partial cache
apt() {
    apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
        -o "APT::Sandbox::User=$(id -un)" "$@"
}
apt update
apt download "$package"
dpkg-deb -x "$package"_*.deb "$destination"
