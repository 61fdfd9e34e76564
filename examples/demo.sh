#!/usr/bin/env bash
# Calls a Python tool and a Node tool, confined. It fails if any call ends otherwise than it says.
set -euo pipefail
cd "$(dirname "$0")/orders"
PATH=${CARGO_TARGET_DIR:-$PWD/../../target}/release:$PATH

# step TITLE STATUS ARGUMENTS…
step() {
  local title=$1 expected=$2 status=0 word
  shift 2
  printf '\n# %s\n$ touba' "$title"
  for word in "$@"; do
    if [[ $word == *" "* ]]; then printf " '%s'" "$word"; else printf ' %s' "$word"; fi
  done
  echo
  touba "$@" || status=$?
  if [ "$status" != "$expected" ]; then
    echo "That ended with status $status, not $expected. 'touba probe' says what this host lacks." >&2
    exit 1
  fi
}

step "A Python tool reads the directory that it is granted." 0 \
  call --read data tools.py:totals --input '{"file": "data/orders.csv"}'
step "A Node tool needs no grant to compute." 0 \
  call report.mjs --input '{"totals": {"north": 162.75, "east": 310}}'
step "The Python tool is asked for the file beside it. Inside, that file does not exist." 1 \
  call --read data tools.py:totals --input '{"file": "private.txt"}'
step "A failure gives a class and a position, and none of the tool's data." 1 \
  call report.mjs --input '{"totals": {"north": "a secret"}}'
