#!/usr/bin/env bash
# Usage: isolate.sh PLACE UID GID SERVER SERVED COMMAND...
#
# run.py starts this as the first process of new network, mount and process namespaces. It runs the command as an
# ordinary user, and when it ends, the kernel ends whatever the command left running.
# If SERVED is not empty, it is a directory that is served over HTTP at the address SERVER.
set -euo pipefail
place=$1 uid=$2 gid=$3 server=$4 served=$5
shift 5

PATH=/usr/sbin:/sbin:$PATH ip link set lo up
# Java and ssh take the home directory from the account file, and not from HOME.
mount --bind "$place/passwd" /etc/passwd
mount --bind "$place/tmp" /tmp

as_user=(setpriv --inh-caps=-all --ambient-caps=-all)
[ "$uid" = "$(id -u)" ] || as_user+=(--reuid="$uid" --regid="$gid" --clear-groups)

if [ -n "$served" ]; then
  address=${server%:*} port=${server#*:}
  "${as_user[@]}" python3 -m http.server --bind "$address" --directory "$served" "$port" >/dev/null 2>&1 &
  until (: <"/dev/tcp/$address/$port") 2>/dev/null; do sleep 0.05; done
fi

# This is no `exec`, because the first process must stay to reap orphans. Signals are reset since a shell ignores SIGINT
# in what it starts in the background, and that is inherited.
"${as_user[@]}" env --default-signal "$@" || exit
