#!/bin/sh
# Becomes the `touba` that the SDK would start. Node cannot do that, and would stand between it and its signals.
found=$(node "$(dirname "$(readlink -f "$0")")/which.js") || exit
exec "$found" "$@"
