#!/usr/bin/env bash
# Checks the libraries' licences and sources, and the way that dependencies point. cargo-deny goes beneath target/.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/deny
PATH=$PATH:$tools/bin

if ! command -v cargo-deny >/dev/null; then
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$tools" --channel conda-forge cargo-deny
  else
    cargo install --locked --root "$tools" cargo-deny
  fi
fi
cargo-deny --locked check licenses bans sources
# Each library that is built in has a licence text to ship.
python3 packaging/notices.py >/dev/null

# The launcher stays small enough to audit.
launchers=$(cargo tree --locked -p touba-sandbox --edges normal --depth 1 --prefix none | cut -d' ' -f1 | paste -sd' ')
[ "$launchers" = "touba-sandbox landlock libc nix touba-protocol" ] || { echo "The launcher has grown: $launchers" >&2 && exit 1; }
