#!/usr/bin/env bash
# Installs real clients and servers, once, where an ordinary user can read them. It prints that place, and needs
# micromamba.
set -euo pipefail
umask 022

installed=/var/tmp/touba-network-$(id -u)
mkdir -p "$installed"
[ -O "$installed" ] || { echo "$installed belongs to another account" >&2 && exit 1; }
version=$(cksum <"$0")
if [ "$(cat "$installed/version" 2>/dev/null)" != "$version" ]; then
  echo "Installing clients and servers into $installed." >&2
  rm -rf "${installed:?}"/*
  {
    micromamba create --quiet --yes --prefix "$installed/servers" --channel conda-forge postgresql redis-server openssh
    /usr/bin/python3 -m venv "$installed/venv"
    "$installed/venv/bin/pip" install --quiet 'pytest==9.*' 'psycopg[binary]==3.*' redis 'aiohttp==3.*' 'grpcio==1.*' \
      stripe 'mcp==2.*' brotli zstandard
    npm install --silent --prefix "$installed" axios old-axios@npm:axios@1.13.0 vite@5 playwright-core@1
  } >&2
  chmod -R a+rX "$installed"
  echo "$version" >"$installed/version"
fi
echo "$installed"
