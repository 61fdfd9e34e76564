#!/usr/bin/env bash
# Usage: run.sh BINARIES [PYTEST_ARGUMENT...]
#
# Tests the adapters as an ordinary user. The frameworks may call home, so that happens in a network namespace that has
# only a loopback.
set -euo pipefail
umask 022
binaries=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."

installed=$(tests/frameworks/install.sh)
"$installed/venv/bin/pip" install --quiet --no-deps --force-reinstall ./sdk/python

# The checkout may be out of an ordinary user's reach.
place=$(mktemp -d /var/tmp/touba-frameworks-XXXXXX)
trap 'rm -rf "$place"' EXIT
mkdir -p "$place"/{bin,tmp,home/node_modules}
cp "$binaries"/{touba,touba-sandbox} "$place/bin"
cp tests/frameworks/*.{py,ts,ini} docs/frameworks.md "$place/home"
cp -r examples/scoring tests/sdk/python/batch.py "$place/home"
cp -r sdk/js "$place/home/node_modules/touba"
ln -s "$installed"/node_modules/* "$place/home/node_modules"
cp /etc/passwd tests/field/isolate.sh "$place"

uid=$(id -u) gid=$(id -g) mapping=(--map-current-user --keep-caps)
if [ "$uid" = 0 ]; then
  uid=65534 gid=65534 mapping=()
  chown -hR $uid:$gid "$place"
fi

# Inspect puts its tools into /var/tmp, which a sandbox can write only if it is shown nothing there. So what is there is
# used under the name /mnt.
run_pytest() {
  local moved=/mnt/${place##*/}
  # shellcheck disable=SC2016
  env -i HOME="$moved/home" PATH="$moved/bin:/usr/bin:/bin" LANG=C.UTF-8 TOUBA_MAX_LANDLOCK_ABI=4 PYTHONPATH="$1" \
    setpriv --pdeathsig=KILL unshare --net --pid --mount-proc --kill-child "${mapping[@]}" \
    sh -c 'mount --rbind /var/tmp /mnt && cd && exec "$@"' sh \
    "$moved/isolate.sh" "$place" "$uid" "$gid" "" "" "/mnt/${installed##*/}/venv/bin/python" -m pytest "${@:2}"
}

run_pytest "" "$@"
[ $# != 0 ] || run_pytest "$installed/older" test_deepagents.py
