#!/usr/bin/env bash
# Installs the agent frameworks, once, where an ordinary user can read them. It prints that place.
set -euo pipefail
umask 022
cd "$(dirname "$0")/../.."

installed=/var/tmp/touba-frameworks-$(id -u)
mkdir -p "$installed"
[ -O "$installed" ] || { echo "$installed belongs to another account" >&2 && exit 1; }
version=$(cat tests/frameworks/{install.sh,requirements.txt} | cksum)
if [ "$(cat "$installed/version" 2>/dev/null)" != "$version" ]; then
  echo "Installing the agent frameworks into $installed." >&2
  rm -rf "${installed:?}"/*
  /usr/bin/python3 -m venv "$installed/venv"
  "$installed/venv/bin/pip" install --quiet --requirement tests/frameworks/requirements.txt
  "$installed/venv/bin/pip" install --quiet --no-deps --target "$installed/older" deepagents==0.7.0
  npm install --silent --prefix "$installed" ai@7.1.5 zod@4 typescript@5 @types/node@20 @types/json-schema@7
  echo "$version" >"$installed/version"
fi
echo "$installed"
