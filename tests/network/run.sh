#!/usr/bin/env bash
# Usage: run.sh BINARIES [PYTEST_ARGUMENT...]
#
# Tests real clients against real servers, as an ordinary user, in a world of their own: see world.sh.
set -euo pipefail
umask 022
binaries=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
installed=$(tests/network/install.sh)

# The checkout may be out of an ordinary user's reach.
place=$(mktemp -d /var/tmp/touba-network-XXXXXX)
trap 'rm -rf "$place"' EXIT
mkdir -p "$place"/{bin,tmp,home/node_modules,tests}
cp "$binaries"/{touba,touba-sandbox} "$place/bin"
cp tests/network/* "$place/tests"
cp -r sdk/python/src "$place/sdk"
cp -r sdk/js "$place/home/node_modules/touba"

uid=$(id -u) gid=$(id -g) mapping=(--map-current-user --keep-caps)
if [ "$uid" = 0 ]; then
  uid=65534 gid=65534 mapping=()
  chown -hR $uid:$gid "$place"
fi

cd "$place/tests"
env -i HOME="$place/home" PATH="$place/bin:$installed/venv/bin:/usr/bin:/bin" LANG=C.UTF-8 PYTHONPATH="$place/sdk" \
  TMPDIR="$place/tmp" INSTALLED="$installed" TOUBA_MAX_LANDLOCK_ABI=4 TOUBA_MECHANISM="${MECHANISM:-}" \
  setpriv --pdeathsig=KILL unshare --net --pid --mount-proc --kill-child "${mapping[@]}" \
  ./world.sh "$place" "$uid" "$gid" python -m pytest -p no:cacheprovider --basetemp "$place/home/work" "$@"
