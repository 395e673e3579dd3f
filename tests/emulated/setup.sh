#!/bin/sh
# Installs QEMU and lld if they are missing, and unpacks Bochs in the given folder.
set -eu
tools=$(dirname "$0")/../../tools

"$tools/setup.sh" qemu-user lld-19

# Debian 12's Bochs is too old for AVX-VNNI and AVX-512 BF16, so this takes Debian 13's.
"$tools/unpack_packages.sh" "$1" trixie amd64 bochs bochs-term vgabios
