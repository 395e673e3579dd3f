#!/bin/sh
# usage: unpack_packages.sh FOLDER RELEASE ARCHITECTURE PACKAGE...
#
# Unpacks Debian packages, and all that they depend on, in FOLDER. It needs no root, and leaves the
# system's packages and its list of sources as they are. A later call unpacks only what is new.
set -eu

mkdir -p "$1"
root=$(realpath "$1")
release=$2
architecture=$3
shift 3

state=$root/.apt
request="$release $architecture $*"
[ "$(cat "$state/request" 2>/dev/null)" != "$request" ] || exit 0

mkdir -p "$state/lists/partial" "$state/archives/partial" "$state/unpacked"
touch "$state/status"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
  "http://deb.debian.org/debian $release main" >"$state/sources.list"

private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status" \
    -o Dir::Cache="$state" -o APT::Sandbox::User="$(id -un)" \
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" "$@"
}

echo "Unpacking Debian's $architecture packages in $root"
private_apt update
private_apt install --yes --download-only --no-install-recommends "$@"
private_apt autoclean
for package in "$state"/archives/*.deb; do
  mark=$state/unpacked/$(basename "$package")
  [ -e "$mark" ] || dpkg-deb --extract "$package" "$root"
  touch "$mark"
done

# A link to an absolute path would lead to the system's own file.
find "$root" -type l -lname '/*' | while read -r link; do
  ln --symbolic --relative --force --no-dereference "$root$(readlink "$link")" "$link"
done
echo "$request" >"$state/request"
