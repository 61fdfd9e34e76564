#!/usr/bin/env bash
# bundles.sh PROGRAMS: packs that build as a wheel and for npm, and installs each outside the checkout. Each must then
# work for an ordinary user, with no other `touba` on PATH and with the checkout hidden.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD place=$(mktemp -d /var/tmp/touba-bundles-XXXXXX)
trap 'rm -rf "$place"' EXIT
trap 'echo "failed at line $LINENO" >&2' ERR
umask 022
packaging/bundles.sh "$1" "$place/dist"
PATH=/usr/bin:/bin python3 -m venv "$place/tools"
"$place/tools/bin/pip" install --quiet uv

mkdir "$place"/{home,project,old,new}
cd "$place/project"
PATH=/usr/bin:/bin python3 -m venv .venv
.venv/bin/pip install --quiet --no-index "$place"/dist/*.whl
.venv/bin/pip install --quiet --no-index --target "$place/target" "$place"/dist/*.whl
echo '{}' >package.json
npm install --silent --offline "$place"/dist/*.tgz
echo 'def handle(n): return n + 1' >next.py
# Each of these notes that it was asked to serve.
for other in old:0.1.0 new:99.0.0; do
  install /dev/stdin "$place/${other%:*}/touba" <<END
#!/bin/sh
[ "\$1" != --version ] || exec echo "touba ${other#*:}"
echo ${other%:*} >>$place/home/started
exec $PWD/.venv/bin/touba "\$@"
END
done

chmod 755 "$place"
as_user=()
[ "$(id -u)" != 0 ] || { as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups) && chown -hR 65534 "$place"; }
system=/usr/bin:/bin
outside() {
  "${as_user[@]}" env -i "HOME=$place/home" "PATH=${path:-$system}" TOUBA_MAX_LANDLOCK_ABI=4 \
    /usr/bin/bwrap --dev-bind / / --unshare-net --tmpfs "$checkout" "$@"
}
# started COMMAND…: runs the main job, and prints which other `touba` served it.
started() {
  rm -f "$place/home/started"
  [ "$(outside "$@")" = "2 42" ] || echo failed
  cat "$place/home/started" 2>/dev/null || true
}
python=(.venv/bin/python -c 'import touba
with touba.Sandbox() as box: print(touba.confine("next.py")(1), box.run_code("6 * 7").text)')
node=(node --input-type=module -e 'import { confine, Sandbox } from "touba";
const box = await Sandbox.open(), next = await confine("next.py");
console.log(String(await next(1)), (await box.runCode("6 * 7")).text); await box.close();')

in_order() {
  [ "$(started "$@")" = "" ]
  [ "$(path=$place/old:$system started "$@")" = "" ]
  [ "$(path=$place/old:$place/new:$system started "$@")" = new ]
  [ "$(path=$place/new:$system started env "TOUBA_COMMAND=$place/old/touba" "$@")" = old ]
}

echo "# An SDK takes TOUBA_COMMAND, then a new enough touba on PATH, then its own copy."
[ -z "$(outside sh -c 'command -v touba')" ]
in_order "${python[@]}"
in_order "${node[@]}"
[ "$(path=$PWD/.venv/bin:$place/new:$system started "${python[@]}")" = new ]
[ "$(path=$PWD/node_modules/.bin:$place/new:$system started "${node[@]}")" = new ]
[ "$(started env "PYTHONPATH=$place/target" /usr/bin/python3 "${python[@]:1}")" = "" ]

echo "# uvx and npx run the command."
outside "$place/tools/bin/uvx" --quiet --offline --from "$place"/dist/*.whl touba call next.py --input 1 | grep -F '"value":2'
outside npx --offline touba call next.py --input 1 | grep -F '"value":2'

echo "# An SDK's programs stay protected when it starts another copy."
mkdir "$place/system" && cp .venv/bin/touba{,-sandbox} "$place/system"
echo 'import os
def handle(path): return os.access(path, os.W_OK)' >writable.py
with_system=(outside env "TOUBA_COMMAND=$place/system/touba")
[ "$("${with_system[@]}" .venv/bin/python -c 'import touba
print(*map(touba.confine("writable.py", rw=["."]), [".venv/bin/touba", ".venv/bin/pip"]))')" = "False True" ]
[ "$("${with_system[@]}" node --input-type=module -e 'import { confine } from "touba";
const writable = await confine("writable.py", { rw: ["."] }), bin = "node_modules/touba-linux-" + process.arch + "/bin/";
console.log(String(await writable(bin + "touba-sandbox")), String(await writable(bin + "../package.json")));')" = "false true" ]

echo "# In a write grant, the programs stay protected, or the mechanism refuses."
for bin in .venv/bin node_modules/touba-linux-*/bin; do
  change="! rm -f $bin/touba && ! cp /bin/true $bin/touba-sandbox && ! mv $bin moved && touch $bin/new"
  outside "$bin/touba" exec --rw . --preset shell -- sh -c "$change" 2>/dev/null
  { outside "$bin/touba" exec --mechanism seccomp-landlock --unguarded --rw . -- true 2>&1 || true; } | grep -F 'must stay read-only'
done

echo "# Without bubblewrap, the error has the command that installs it."
{ outside bwrap --dev-bind / / --ro-bind /dev/null /usr/bin/bwrap .venv/bin/touba exec -- true 2>&1 || true; } |
  grep -E 'sudo (apt install|dnf install|zypper install|pacman -S) bubblewrap.*TOUBA_MECHANISM'
echo "The wheel and the npm packages work."
