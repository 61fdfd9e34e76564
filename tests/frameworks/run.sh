#!/usr/bin/env bash
# Usage: run.sh BINARIES [PYTEST_ARGUMENT...]
#
# Installs the agent frameworks, once, and tests the adapters as an ordinary user. The frameworks may call home, so
# that happens in a network namespace that has only a loopback.
set -euo pipefail
umask 022
binaries=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."

installed=/var/tmp/touba-frameworks-$(id -u)
mkdir -p "$installed"
[ -O "$installed" ] || { echo "$installed belongs to another account" >&2 && exit 1; }
version=$(cat tests/frameworks/{run.sh,requirements.txt} | cksum)
if [ "$(cat "$installed/version" 2>/dev/null)" != "$version" ]; then
  echo "Installing the agent frameworks into $installed." >&2
  rm -rf "${installed:?}"/*
  /usr/bin/python3 -m venv "$installed/venv"
  "$installed/venv/bin/pip" install --quiet --requirement tests/frameworks/requirements.txt
  npm install --silent --prefix "$installed" ai@7.1.5 zod@4 typescript@5 @types/node@20 @types/json-schema@7
  echo "$version" >"$installed/version"
fi
[ "${1:-}" != --only-install ] || exit 0
"$installed/venv/bin/pip" install --quiet --no-deps --force-reinstall ./sdk/python

# The checkout may be out of an ordinary user's reach.
place=$(mktemp -d /var/tmp/touba-frameworks-XXXXXX)
trap 'rm -rf "$place"' EXIT
mkdir -p "$place"/{bin,tmp,home/node_modules}
cp "$binaries"/{touba,touba-sandbox} "$place/bin"
cp tests/frameworks/*.{py,ts,ini} docs/frameworks.md "$place/home"
cp -r sdk/js "$place/home/node_modules/touba"
ln -s "$installed"/node_modules/* "$place/home/node_modules"
cp /etc/passwd "$place"

uid=$(id -u) gid=$(id -g) mapping=(--map-current-user --keep-caps)
if [ "$uid" = 0 ]; then
  uid=65534 gid=65534 mapping=()
  chown -hR $uid:$gid "$place"
fi
isolate=$PWD/tests/field/isolate.sh
cd "$place/home"
env -i HOME="$PWD" PATH="$place/bin:/usr/bin:/bin" LANG=C.UTF-8 TOUBA_MAX_LANDLOCK_ABI=4 \
  setpriv --pdeathsig=KILL unshare --net --pid --mount-proc --kill-child "${mapping[@]}" \
  "$isolate" "$place" "$uid" "$gid" "" "" "$installed/venv/bin/python" -m pytest "$@"
