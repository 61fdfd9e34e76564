#!/usr/bin/env bash
# bundles.sh PROGRAMS OUT: makes the wheel and the npm packages that carry the two programs in the directory PROGRAMS.
# Those may be for another architecture than this machine's.
set -euo pipefail
umask 022
programs=$(realpath "$1") out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

case $(readelf --file-header "$programs/touba") in
  *X86-64*) machine=x86_64 cpu=x64 ;;
  *AArch64*) machine=aarch64 cpu=arm64 ;;
  *) echo "$programs/touba is for neither x86-64 nor aarch64" >&2 && exit 1 ;;
esac
# The wheel's tag says which C library the programs really need.
glibc=$({ echo 28 && readelf --version-info "$programs"/touba{,-sandbox} | grep -oP 'Name: GLIBC_2\.\K\d+'; } | sort -n | tail -n 1)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' sdk/python/pyproject.toml)
python3 packaging/notices.py >"$work/third-party.txt"
cp -r sdk/js sdk/python "$work"
cp LICENSE-* "$work/js"
cp LICENSE-* "$work/python"

tools=target/wheel/bin
[ -x $tools/pip ] || PATH=/usr/bin:/bin python3 -m venv target/wheel
[ -x $tools/wheel ] || $tools/pip install --quiet wheel
$tools/pip wheel --quiet --no-deps --wheel-dir "$work" "$work/python"
$tools/wheel unpack --dest "$work" "$work"/touba-*.whl >/dev/null
wheel=$work/touba-$version
install -D -t "$wheel/touba-$version.data/scripts" "$programs"/touba{,-sandbox}
install -D -m 644 -t "$wheel/touba-$version.dist-info/licenses" "$work/third-party.txt"
sed -i "s/^Tag: .*/Tag: py3-none-manylinux_2_${glibc}_$machine/; s/^Root-Is-Purelib: .*/Root-Is-Purelib: false/" "$wheel"/*.dist-info/WHEEL
$tools/wheel pack --dest-dir "$out" "$wheel" >/dev/null

# npm installs whichever of the SDK's optional dependencies suits the machine.
install -D -t "$work/programs/bin" "$programs"/touba{,-sandbox}
cp LICENSE-* "$work/third-party.txt" "$work/programs"
cat >"$work/programs/package.json" <<END
{
  "name": "touba-linux-$cpu",
  "version": "$version",
  "description": "Touba's two programs for Linux on $machine",
  "license": "MIT OR Apache-2.0",
  "os": ["linux"],
  "cpu": ["$cpu"],
  "libc": ["glibc"],
  "preferUnplugged": true
}
END
npm pack --silent --pack-destination "$out" "$work/programs" "$work/js" >/dev/null
