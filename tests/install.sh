#!/usr/bin/env bash
# install.sh PROFILE: packs that build, and installs it in each way, outside the checkout. Each copy must then make the
# README's first call for an ordinary user, with the checkout hidden. `cargo install` takes the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
profile=$1 checkout=$PWD place=$(mktemp -d /var/tmp/touba-install-XXXXXX)
trap 'rm -rf "$place"' EXIT
chmod 755 "$place"
umask 022

cargo build --profile "$profile" --locked -p touba -p touba-sandbox
packaging/dist.sh "target/$profile" "$place/dist"
lintian --allow-root --fail-on error "$place"/dist/*.deb
dpkg-deb --field "$place"/dist/*.deb Depends | grep '^bubblewrap'
rpm --dbpath "$place/db" --query --package --requires "$place"/dist/*.rpm | grep '^bubblewrap'
[ -z "$(rpm --dbpath "$place/db" --query --package --queryformat '[%{FILECAPS}]' "$place"/dist/*.rpm | sed 's/(none)//')" ]

mkdir "$place"/{tar,deb,rpm,home}
tar -C "$place/tar" --strip-components=1 -xpf "$place"/dist/*.tar.gz
dpkg-deb --extract "$place"/dist/*.deb "$place/deb"
rpm2cpio "$place"/dist/*.rpm | cpio --quiet --extract --make-directories --directory "$place/rpm"
[ -z "$(find "$place" -perm /6000)" ]
# `cargo install` builds each package alone, and takes whatever such a build has left in target for current.
for package in touba touba-sandbox; do cargo build --quiet --profile "$profile" --locked -p $package; done
cargo install --quiet --git "file://$checkout" --locked --profile "$profile" --target-dir target --root "$place/cargo" touba touba-sandbox

for page in "$place"/tar/share/doc/touba/{,docs/}*.md; do
  for target in $(grep -oP '\]\(\K[^)#]+' "$page" || true); do
    [ -e "$(dirname "$page")/$target" ] || { echo "$page links to $target" >&2 && exit 1; }
  done
done

as_user=()
[ "$(id -u)" != 0 ] || { as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups) && chown 65534 "$place/home"; }
cd "$place/tar/share/doc/touba/examples/orders"
for prefix in "$place"/{tar,deb/usr,rpm/usr,cargo}; do
  outside=("${as_user[@]}" env -i "HOME=$place/home" "PATH=$prefix/bin:/usr/bin:/bin" bwrap --dev-bind / / --tmpfs "$checkout")
  "${outside[@]}" touba probe | tail -n 1
  "${outside[@]}" touba call --read data tools.py:totals --input '{"file": "data/orders.csv"}' | grep -F '"north":162.75'
  archive=$("${outside[@]}" touba version --json | python3 -c 'import json; print(json.loads(input())["distribution"]["sdk_archive"])')
  if [ "$prefix" = "$place/cargo" ]; then
    [ "$archive" = None ]
  else
    cmp "$(dirname "$archive")/../lib/contracts/hardened/profile.json" "$checkout/contracts/hardened/profile.json"
    zcat "$prefix/share/man/man1/touba-call.1.gz" | grep -c 'allow\\-host' >/dev/null
    bash -c 'source "$0" && complete -p touba' "$prefix/share/bash-completion/completions/touba"
  fi
done

echo "# The archives of the SDKs install, and call."
cd "$place/home"
echo 'def handle(n): return n + 1' >next.py
export PATH=$place/tar/bin:$PATH XDG_CACHE_HOME=$place/cache
"$checkout/target/wheel/bin/pip" install --quiet --no-index --target . "$place"/tar/share/touba/sdk/*.whl
[ "$(/usr/bin/python3 -c 'import touba; print(touba.confine("next.py")(1))')" = 2 ]
npm install --silent --offline --prefix . "$place"/tar/share/touba/sdk/*.tgz
[ "$(node --input-type=module -e 'import { confine } from "touba"; console.log(await (await confine("next.py"))(2))')" = 3 ]
echo "Every way of installing works."
