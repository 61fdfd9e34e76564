#!/usr/bin/env bash
# Usage: world.sh PLACE UID GID COMMAND...
#
# Furnishes new namespaces, and runs a command there as that account. The network has only a loopback, which also gets
# addresses that look like other machines'. Any port can be bound, and no packet can leave.
set -euo pipefail
place=$1 uid=$2 gid=$3
shift 3
ip=$(PATH=$PATH:/usr/sbin:/sbin command -v ip)

"$ip" link set lo up
for address in 198.51.99.1/32 10.0.0.1/32 2600::1/128; do
  "$ip" address add "$address" dev lo
done
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start

cat >"$place/hosts" <<END
127.0.0.1 localhost
::1 localhost
198.51.99.1 api.test db.test other.test proxy.test a.wild.test b.wild.test
10.0.0.1 private.wild.test private.test
END
echo 'nameserver 127.0.0.53' >"$place/resolv.conf"
echo "user:x:$uid:$gid::$HOME:/bin/sh" >"$place/passwd"
for name in hosts resolv.conf passwd; do
  mount --bind "$place/$name" "/etc/$name"
done

groups=--keep-groups
[ "$(id -u)" != 0 ] || groups=--clear-groups
# This shell stays, to reap what the servers leave.
setpriv --reuid "$uid" --regid "$gid" $groups --inh-caps=-all --ambient-caps=-all "$@"
