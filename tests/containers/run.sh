#!/usr/bin/env bash
# run.sh PROGRAMS [STEP…]: installs that build's wheel in real containers under runc, which needs root.
#
# Under Docker's default seccomp profile, `default` runs the probe and a conformance suite with the mechanism
# seccomp-landlock, and `promises` the promise tests. Under Touba's own profile, `full` runs the default mechanism, and
# shows that each addition is needed. Without a STEP, it takes all three.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin
place=$(mktemp -d /var/tmp/touba-containers-XXXXXX)
trap 'rm -rf "$place"' EXIT
umask 022

tests/kernels/unpack.sh golang-github-docker-docker-dev 20. target/docker
dockers=target/docker/usr/share/gocode/src/github.com/docker/docker/profiles/seccomp/default.json
toubas=packaging/containers/seccomp.json
SHARED=$(tests/frameworks/install.sh)
export SHARED

root=$place/root
mkdir -p "$root"/{opt,home/{0,65534}}
install -d -m 1777 "$root/tmp" "$root/var/tmp"
ln -s usr/{bin,sbin,lib,lib64} "$root"
chown 65534:65534 "$root/home/65534"
packaging/bundles.sh "$1" "$root/opt/dist"
cp tests/containers/inside.sh tests/frameworks/{test_pydantic_ai.py,pytest.ini} "$root/opt"
cp "$(cargo test --workspace --locked --test suite --no-run 2>&1 | grep -o 'target/debug/deps/suite-[0-9a-f]*')" "$root/opt/suite"

# contained PROFILE UID [OPTION…] -- JOB
contained() {
  python3 tests/containers/bundle.py "$place" "${@:1:$#-1}" /opt/inside.sh "${@: -1}" "$SHARED"
  runc --root "$place/state" run --bundle "$place" "${place##*/}" </dev/null 2>&1 | cat
}

default() {
  contained $dockers "$1" bwrap -- refused
  contained $dockers "$1" -- without-namespaces
}

promises() { contained $dockers "$1" -- promises; }

full() {
  contained $toubas "$1" bwrap unmasked -- with-namespaces
  { contained $toubas "$1" bwrap -- with-namespaces || true; } | grep -F 'systempaths=unconfined'
  [ "$1" = 0 ] || return 0
  for call in clone mount pivot_root sethostname umount2 unshare pidfd_getfd setns mount_setattr; do
    if contained $toubas 0 bwrap unmasked without=$call -- with-namespaces >/dev/null; then
      echo "The profile does not need $call." >&2 && return 1
    fi
  done
}

[ $# -gt 1 ] || set -- "$1" default promises full
for uid in 0 65534; do
  contained $dockers $uid -- install
  for step in "${@:2}"; do "$step" $uid; done
done
echo "Touba works in containers."
