#!/bin/sh
# Installs QEMU and lld if they are missing, and unpacks Bochs in the given folder.
set -eu

if ! command -v qemu-aarch64 >/dev/null || ! command -v ld.lld-19 >/dev/null; then
  echo "Installing system packages: qemu-user lld-19"
  sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    qemu-user lld-19
fi

# Debian 12's Bochs is too old for AVX-VNNI and AVX-512 BF16. So this takes Debian 13's, with the
# libraries that it needs, and leaves the system's packages and its list of sources as they are.
[ ! -e "$1/unpacked" ] || exit 0
mkdir -p "$1"
root=$(realpath "$1")
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/archives/partial"
touch "$state/status"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
  "http://deb.debian.org/debian trixie main" >"$state/sources.list"

private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status" \
    -o Dir::Cache="$state" -o APT::Sandbox::User="$(id -un)" "$@"
}

echo "Unpacking Bochs in $1"
private_apt update
private_apt install --yes --download-only --no-install-recommends bochs bochs-term vgabios
for package in "$state"/archives/*.deb; do
  dpkg-deb --extract "$package" "$root"
done
touch "$root/unpacked"
