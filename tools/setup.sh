#!/bin/sh
# Installs the packages that the system lacks, with sudo when not root. They are the arguments, or
# else those of tools/packages.txt.
set -eu

packages=${*:-$(awk '/^[a-z]/ { print $1 }' "$(dirname "$0")/packages.txt")}
if ! command -v dpkg-query >/dev/null; then
  echo "This system is not Debian. If the build fails, install its equivalents of:" $packages >&2
  exit 0
fi

installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
missing=
for package in $packages; do
  printf '%s\n' "$installed" | grep -qxF "installed $package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing system packages:$missing"
sudo=
if [ "$(id -u)" != 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo. As root, run: apt-get install$missing" >&2
    exit 1
  fi
  sudo=sudo
fi
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
