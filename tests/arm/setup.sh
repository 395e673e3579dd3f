#!/bin/sh
# Installs QEMU if it is missing, and unpacks the arm64 libraries in the given folder.
set -eu
tools=$(dirname "$0")/../../tools

"$tools/setup.sh" qemu-user

# The libraries are the packages under "The library", and any other that names a header.
libraries=$(awk '/^#/ && after_gap { section = $0 }
                 { after_gap = NF == 0 }
                 /^[a-z]/ && (section == "# The library" || NF > 1) { print $1 }' "$tools/packages.txt")
"$tools/unpack_packages.sh" "$1" bookworm arm64 libstdc++-12-dev libgtest-dev $libraries
