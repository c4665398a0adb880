#!/bin/sh
# Unpacks a Debian package into a folder, from another release if a third argument names one.
# Needs no root and starts no service.
set -eu
package=$1
mkdir -p "$2"
destination=$(cd "$2" && pwd)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Package lists of our own, since a fresh machine has none and only root may fill them.
mkdir -p lists/partial cache
sources=
apt() {
    apt-get -qq $sources -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
        -o "APT::Sandbox::User=$(id -un)" "$@"
}
apt update
if [ -n "${3:-}" ]; then
    mirror=$(apt indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $3 main" >sources.list
    mkdir no-parts
    sources="-o Dir::Etc::SourceList=$work/sources.list -o Dir::Etc::SourceParts=$work/no-parts"
    apt update
fi
apt download "$package"
dpkg-deb -x "$package"_*.deb "$destination"
