#!/bin/sh
# usage: runtime-packages.sh PREFIX
# Prints the Debian packages whose libraries the headrace that is installed in PREFIX needs.
set -eu
ldd "$1"/bin/headrace "$1"/lib/*.so |
  awk '$2 == "=>" && sub(/^\/(usr\/)?lib\//, "*/lib/", $3) { print $3 }' | sort -u |
  xargs dpkg-query --search | cut -d: -f1 | sort -u
