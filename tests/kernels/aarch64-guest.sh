#!/bin/bash
# Pid 1 of the aarch64 guest. Its last line says that everything passed, and is missing otherwise.
set -euo pipefail
export PATH=/usr/bin TOUBA_TEST_EMULATED=1 TOUBA_TEST_ABI=4 TOUBA_TEST_ONE_ACCOUNT=1 HOME=/tmp/home
trap 'busybox poweroff -f' EXIT

for mount in proc:/proc sysfs:/sys devtmpfs:/dev; do busybox mount -t "${mount%:*}" none "${mount#*:}"; done
mkdir /dev/{shm,pts} $HOME
busybox mount -t tmpfs none /dev/shm
busybox mount -t devpts none /dev/pts
ln -s /proc/self/fd /dev/fd
# A test looks for this file, which every real host has.
: >/etc/shadow
busybox ip link set lo up
echo
uname -rm

echo "# The wheel and the npm packages each make a call."
cd $HOME
echo 'def handle(n): return n + 1' >next.py
python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install --quiet --no-index --no-compile --target /opt/wheel /touba/dist/*.whl
[ "$(PYTHONPATH=/opt/wheel python3 -c 'import touba; print(touba.confine("next.py")(1))')" = 2 ]
for package in touba touba-linux-arm64; do
  mkdir -p node_modules/$package
  tar -C node_modules/$package --strip-components=1 -xf /touba/dist/$package-[0-9]*.tgz
done
[ "$(node --input-type=module -e 'import { confine } from "touba"; console.log(await (await confine("next.py"))(2))')" = 3 ]

cp /opt/wheel/bin/touba{,-sandbox} /touba
for mechanism in bubblewrap-seccomp-landlock seccomp-landlock; do /touba/touba probe --mechanism $mechanism | grep -E 'FAIL|can confine'; done
slowest=(promises::warm:: forked::each_call forked::a_handler forked::a_call_leaves forked::a_queue a_memory_hog)
failures=0
/touba/deps/suite --color never --quiet promises:: "${slowest[@]/#/--skip=}" || failures=1
TOUBA_TEST_WITHOUT_NAMESPACES=1 /touba/deps/suite --color never --quiet promises:: without_namespaces:: "${slowest[@]/#/--skip=}" || failures=1
[ $failures = 0 ]
echo "guest aarch64 passed"
