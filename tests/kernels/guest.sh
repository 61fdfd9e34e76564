#!/bin/bash
# Pid 1 of a guest. Its last line says that everything passed, and is missing otherwise.
set -eu
export PATH=/touba:/usr/bin TOUBA_TEST_EMULATED=1 TOUBA_TEST_ABI=kernel HOME=/tmp/home
trap 'busybox poweroff -f' EXIT

busybox mount -t proc none /proc
busybox mount -t sysfs none /sys
busybox mount -t cgroup2 none /sys/fs/cgroup
busybox mount -t devtmpfs none /dev
mkdir /dev/shm $HOME
busybox mount -t tmpfs none /dev/shm
ln -s /proc/self/fd /dev/fd
# A test looks for this file, which every real host has.
: >/etc/shadow
busybox ip link set lo up
echo
uname -r

suite() { /touba/deps/suite --color never "$@"; }
abi_is() { touba-sandbox --probe | grep "\"landlock_abi\":$1,"; }

case $(uname -r) in
  6.1.*)
    abi_is 2
    suite --ignored too_old_kernel::
    echo "guest 6.1 passed"
    ;;
  6.12.*)
    abi_is 6

    # A delegation, as systemd makes one: marked, and owned by the ordinary user along with its subgroup.
    cd /sys/fs/cgroup
    mkdir -p delegated/supervisors
    for cgroup in . delegated; do echo '+memory +pids' >$cgroup/cgroup.subtree_control; done
    chown 65534 delegated delegated/cgroup.procs delegated/supervisors
    python3 -c 'import os; os.setxattr("delegated", "user.delegate", b"1")'
    echo $$ >delegated/supervisors/cgroup.procs
    TOUBA_TEST_MECHANISM='cgroup v2' suite a_memory_hog a_fork_loop names_the_mechanism a_detached_grandchild \
      within_a_second_of_the_supervisors_death warm::a_call_leaves forked::a_file_that_loading_wrote forked::a_runaway
    # A call clears away the cgroups of supervisors that were killed, and its own.
    (cd / && touba exec -- true)
    [ "$(find delegated -mindepth 1 -type d)" = delegated/supervisors ]

    echo $$ >cgroup.procs
    echo '-memory -pids' >delegated/cgroup.subtree_control
    echo '-memory -pids' >cgroup.subtree_control
    # As the ordinary user only, for the time that it takes.
    TOUBA_TEST_ONE_ACCOUNT=1 TOUBA_TEST_MECHANISM=sampling suite promises:: --skip promises::warm:: \
      --skip forked::each_call --skip forked::a_handler --skip forked::a_call_leaves --skip forked::a_queue \
      --skip forked::a_runaway --skip forked::a_signal --skip a_memory_hog
    echo "guest 6.12 passed"
    ;;
esac
