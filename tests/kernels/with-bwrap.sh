#!/usr/bin/env bash
# with-bwrap.sh BWRAP COMMAND…: runs a command with a copy of that bubblewrap, where any account can reach it.
set -euo pipefail
place=$(mktemp -d /tmp/touba-bwrap-XXXXXX)
trap 'rm -rf "$place"' EXIT
chmod 755 "$place"
cp "$1" "$place/bwrap"
"$place/bwrap" --version
TOUBA_BWRAP_COMMAND=$place/bwrap "${@:2}"
