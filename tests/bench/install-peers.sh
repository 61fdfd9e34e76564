#!/usr/bin/env bash
# install-peers.sh DIRECTORY: installs there the programs to compare with. The benchmark names any that is missing.
set -uo pipefail
umask 022
mkdir -p "$1"
"$(dirname "$0")/../../scripts/install-missing.sh" firejail socat rg
[ -x "$1/node_modules/.bin/srt" ] || npm install --silent --prefix "$1" @anthropic-ai/sandbox-runtime
[ -x "$1/bin/sandlock" ] || cargo install --quiet --root "$1" sandlock-cli
[ -x "$1/node_modules/.bin/ast-grep" ] || npm install --silent --prefix "$1" @ast-grep/cli
[ -d "$1/jupyter" ] || { /usr/bin/python3 -m venv "$1/jupyter" && "$1/jupyter/bin/pip" install --quiet 'ipykernel==7.*'; }
[ -d "$1/batch" ] || { /usr/bin/python3 -m venv "$1/batch" && "$1/batch/bin/pip" install --quiet pandas ray; }
# Runs are compared with those of the last release in which every call was cold.
if [ ! -x "$1/release/bin/touba" ]; then
  source=$(mktemp -d)
  git -C "$(dirname "$0")/../.." archive d2b1896 | tar -x -C "$source"
  cargo build --quiet --release --locked --manifest-path "$source/Cargo.toml" -p touba -p touba-sandbox &&
    install -D -t "$1/release/bin" "$source"/target/release/{touba,touba-sandbox}
  rm -rf "$source"
fi
exit 0
