#!/usr/bin/env bash
# Installs the real packages that the tests confine, once, where an ordinary user can read them.
# With the argument `conda`, it adds a Python from conda-forge, which needs micromamba.
set -euo pipefail
umask 022

place=/var/tmp/touba-test-packages-$(id -u)
mkdir -p "$place"
[ -O "$place" ] || { echo "$place belongs to another account" >&2 && exit 1; }

if [ "${1:-}" = conda ]; then
  [ -x "$place/conda/bin/python" ] || micromamba create --quiet --yes --prefix "$place/conda" --channel conda-forge python
  exit
fi

version=$(cksum <"$0")
[ "$(cat "$place/version" 2>/dev/null)" != "$version" ] || exit 0
echo "Installing Python and npm packages for the tests into $place." >&2
cd "$place"
rm -rf venv wheels uv-venv mcp-venv sdk-venv npm pnpm tools npm-cache pnpm-home

PATH=/usr/bin:/bin python3 -m venv venv
venv/bin/pip install --quiet numpy 'requests[socks]' uv 'pre-commit==4.*'
venv/bin/uv venv --quiet --python venv/bin/python uv-venv
venv/bin/pip download --quiet --dest wheels markupsafe 'flit_core<4'
venv/bin/uv pip install --quiet --no-cache --no-index --find-links wheels --python uv-venv/bin/python markupsafe
PATH=/usr/bin:/bin python3 -m venv mcp-venv
mcp-venv/bin/pip install --quiet 'mcp==2.*'
venv/bin/uv venv --quiet --python venv/bin/python sdk-venv
venv/bin/pip --python sdk-venv/bin/python install --quiet 'pytest==9.*' 'pydantic==2.*' openai

# ajv has dependencies, and @node-rs/crc32 a native extension.
manifest='{"name": "fixture", "scripts": {"test": "node test.js"},
  "dependencies": {"ajv": "8", "@node-rs/crc32": "1", "is-number": "7"}}'
mkdir npm pnpm tools
echo "$manifest" | tee npm/package.json >pnpm/package.json
npm install --silent --prefix npm --cache "$place/npm-cache" --omit-lockfile-registry-resolved=false
npm install --silent --prefix tools pnpm@10 @modelcontextprotocol/client@2 playwright-core@1 axe-core@4 \
  husky@9 lefthook@2 lint-staged@15
tools/node_modules/.bin/pnpm install --silent --dir pnpm --store-dir "$place/pnpm-home/store"

chmod -R a+rX .
echo "$version" >version
