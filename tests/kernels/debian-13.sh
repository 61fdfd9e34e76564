#!/bin/bash
# Pid 1 of a Debian 13 guest, which installs the deb. Its last line says that everything passed, and is missing otherwise.
set -euo pipefail
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
trap '/touba/busybox poweroff -f' EXIT
trap 'echo "failed at line $LINENO"; /touba/busybox dmesg | grep apparmor= | tail' ERR

for mount in proc:/proc sysfs:/sys securityfs:/sys/kernel/security devtmpfs:/dev; do
  /touba/busybox mount -t "${mount%:*}" none "${mount#*:}"
done
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
/touba/busybox ip link set lo up
install -d -o 1000 -g 1000 /home/user
echo
grep '^13\.' /etc/debian_version
apparmor_parser --version | grep 'version 4\.1'

as_user() { HOME=/home/user setpriv --reuid=1000 --regid=1000 --clear-groups "$@"; }
loaded() { sort /sys/kernel/security/apparmor/profiles | paste -sd' '; }
settings() { cat /proc/sys/user/max_user_namespaces /proc/sys/kernel/{apparmor,unprivileged}_*; }
# refused TEXT COMMAND…
refused() { if said=$("${@:2}" 2>&1); then echo "not refused: ${*:2}" && false; else grep -F "$1" <<<"$said"; fi; }
before=$(settings)

echo "# With a parser before 4.0, the package leaves AppArmor alone. It catches up when the parser changes."
printf '#!/bin/sh\necho AppArmor parser version 3.0.8\n' | install /dev/stdin /usr/local/sbin/apparmor_parser
dpkg --force-unsafe-io --install /touba/touba_*.deb | cat
[ ! -e /etc/apparmor.d/touba ]
[ -z "$(loaded)" ]
rm /usr/local/sbin/apparmor_parser
hash -r
dpkg-trigger --by-package=apparmor /usr/sbin/apparmor_parser
dpkg --triggers-only --pending
[ "$(loaded)" = "touba (enforce) touba-child (enforce)" ]
[ "$(settings)" = "$before" ]
touba probe --apparmor-profile | cmp - /etc/apparmor.d/touba

echo "# Under the profile, the probe and the README's first call work for an ordinary user."
cd /usr/share/doc/touba/examples/orders
as_user touba probe
as_user touba call --timeout 5m --read data tools.py:totals --input '{"file": "data/orders.csv"}' | grep -F '"north":162.75'
as_user setpriv --no-new-privs touba exec -- true
touba exec -- true

echo "# There too, a plain socket finds a listed name and reaches it."
/touba/busybox httpd -p 127.0.0.1:8000 -h .
reach='import socket; s = socket.create_connection(("a.localhost", 8000)); s.send(b"GET / HTTP/1.0\r\n\r\n"); print(s.recv(4))'
as_user touba exec --timeout 5m --allow-host a.localhost:8000 -- python3 -c "$reach" | grep -F HTTP
refused Refused as_user touba exec --timeout 5m --allow-host a.localhost:8001 -- python3 -c "${reach/a.local/local}"

echo "# What Touba starts does not get the right, and no helper can be the user's own."
as_user touba exec -- cat /proc/self/attr/current | grep -F 'touba//&touba-child'
as_user cp /usr/bin/{bwrap,touba,touba-sandbox} /home/user
cd /home/user
echo 'module m' >m.tb
echo 'def handle(run): return run.call("tool:m/T", {})' >entry.py
echo '{"source": "m.tb", "manifest": "m.json", "entry": {"handler": {"kind": "function", "path": "entry.py"}},
  "run_profiles": {"p": {}}}' >touba.project.json
echo '{"manifest_version": "touba-manifest-v1", "bindings": {"tool:m/T": {"handler": {"kind": "process", "command": "bwrap",
  "args": ["--unshare-user", "--bind", "/", "/", "echo", "{\"ok\": true, \"value\": 1}"]}}}}' >m.json
trusting() { as_user "$1" run --run-plan .touba/build/p/touba.run-plan.json --allow-unconfined; }
as_user touba prepare --mode write >/dev/null
trusting ./touba
refused NonZeroExit trusting touba
refused "root's alone" as_user env TOUBA_BWRAP_COMMAND=/home/user/bwrap touba exec -- true
refused "root's alone" as_user env TOUBA_SANDBOX_LAUNCHER=/home/user/touba-sandbox touba exec -- true
cp /usr/bin/bwrap /usr/bin/other-bwrap
refused 'AppArmor' as_user env TOUBA_BWRAP_COMMAND=/usr/bin/other-bwrap touba exec -- true

echo "# This stands in for Ubuntu's restriction, which this kernel lacks: a session that may not make user namespaces."
apparmor_parser --add <<'PROFILE'
abi <abi/4.0>,
profile restricted flags=(attach_disconnected) { /** pix, /{,**} rwlkm, capability, network, ptrace, signal, unix, }
PROFILE
restricted() { as_user aa-exec -p restricted -- env "$@"; }
refused 'Permission denied' restricted bwrap --unshare-user --bind / / true
restricted touba exec -- true

echo "# There the tarball's probe fails, gives no profile for the user's copy, and prints commands that work."
as_user tar -C /home/user --strip-components=1 --wildcards -xf /touba/touba-*.tar.gz '*/bin/touba*'
refused 'no profile for this copy' as_user /home/user/bin/touba probe --apparmor-profile
remedy=$(refused 'remedy: ' restricted /home/user/bin/touba probe)
# shellcheck disable=SC2317
sudo() { "$@"; }
eval "$(cut -d'`' -f2 <<<"$remedy")"
restricted /usr/local/bin/touba exec -- true
refused 'AppArmor' restricted /home/user/bin/touba exec -- true

echo "# A purge takes the package's profile away, and no other."
cd /
dpkg --purge touba | cat
[ ! -e /etc/apparmor.d/touba ]
[ "$(loaded)" = "restricted (enforce) touba-local (enforce) touba-local-child (enforce)" ]
echo "guest debian-13 passed"
