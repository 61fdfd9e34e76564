#!/usr/bin/env bash
# dist.sh PROGRAMS OUT [tar|deb|rpm…]: packs the two programs in the directory PROGRAMS. The default is all three forms.
set -euo pipefail
umask 022
programs=$(realpath "$1") out=$(realpath -m "$2") forms=("${@:3}")
[ ${#forms[@]} -gt 0 ] || forms=(tar deb rpm)
cd "$(dirname "$0")/.."

version=$("$programs/touba" version | cut -d' ' -f2)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
maintainer=${MAINTAINER:-$(git log -1 --format='%an <%ae>')}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
tree=$work/tree/usr
share=$tree/share

# All three forms have these files.
stage() {
  install -D -t "$tree/bin" "$programs/touba" "$programs/touba-sandbox"
  mkdir -p "$share"/{touba/{lib,sdk,apparmor},man/man1,doc/touba}
  cp -r contracts "$share/touba/lib"
  cp -r README.md CONTRIBUTING.md SECURITY.md LICENSE-MIT LICENSE-APACHE docs examples "$share/doc/touba"
  find "$share" -name __pycache__ -prune -exec rm -r {} +
  # The source tree is not installed, so a link into it becomes its text.
  sed -i -E 's,\[([^]]*)\]\(\.\./(packaging|policies|protocol|runners|scripts|sdk|supervisor|tests|touba-sandbox)[^)]*\),\1,g' \
    "$share"/doc/touba/docs/*.md
  ln -s ../../touba/lib/contracts "$share/doc/touba/contracts"
  python3 packaging/notices.py | gzip -9n >"$share/doc/touba/third-party.txt.gz"
  sed 's,@NAME@,touba,g; s,@TOUBA@,/usr/bin/touba,; s,@BWRAP@,/usr/bin/bwrap,' packaging/apparmor/touba.in >"$share/touba/apparmor/touba"

  "$programs/touba" man-pages "$share/man/man1"
  cp packaging/touba-sandbox.1 "$share/man/man1"
  gzip -9n "$share"/man/man1/*
  "$programs/touba" completions bash | install -D /dev/stdin "$share/bash-completion/completions/touba"
  "$programs/touba" completions fish | install -D /dev/stdin "$share/fish/vendor_completions.d/touba.fish"
  "$programs/touba" completions zsh | install -D /dev/stdin "$share/zsh/site-functions/_touba"

  cp -r sdk/js sdk/python "$work"
  cp LICENSE-* "$work/js"
  npm pack --silent --pack-destination "$share/touba/sdk" "$work/js" >/dev/null
  [ -x target/wheel/bin/pip ] || PATH=/usr/bin:/bin python3 -m venv target/wheel
  cp LICENSE-* "$work/python"
  target/wheel/bin/pip wheel --quiet --no-deps --wheel-dir "$share/touba/sdk" "$work/python"

  find "$share" -type f ! -name '*.sh' -exec chmod 644 {} +
  chmod -R u=rwX,go=rX,a-st "$tree"
}

# script FILE LINE: a maintainer's script.
script() {
  { printf '#!/bin/sh\nset -e\n' && tail -n +3 packaging/apparmor/setup.sh && printf '\n%s\n' "$2"; } | install -D /dev/stdin "$1"
}

make_tar() {
  local name
  name=touba-$version-linux-$(uname -m)
  tar --create --gzip --file "$out/$name.tar.gz" --directory "$work/tree" --transform "s,^usr,$name," --sort=name \
    --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" usr
}

make_deb() {
  local root=$work/deb/debian/touba libraries doc
  mkdir -p "$root/DEBIAN"
  cp -a "$tree" "$root"
  mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
  doc=$root/usr/share/doc/touba
  ln -sf ../../common-licenses/Apache-2.0 "$doc/LICENSE-APACHE"
  { cat packaging/deb/copyright && tail -n +3 LICENSE-MIT | sed 's/^$/./; s/^/ /'; } >"$doc/copyright"
  printf 'touba (%s-1) unstable; urgency=medium\n\n  * Touba %s.\n\n -- %s  %s\n' "$version" "$version" "$maintainer" \
    "$(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$doc/changelog.Debian.gz"

  script "$root/DEBIAN/postinst" "case \$1 in configure | triggered) load_profile ;; esac"
  script "$root/DEBIAN/postrm" "case \$1 in purge) remove_profile ;; esac"
  # AppArmor may be installed, or reach 4.0, after Touba.
  printf 'interest-noawait %s/apparmor_parser\n' /sbin /usr/sbin >"$root/DEBIAN/triggers"
  (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  touch "$work/deb/debian/control"
  libraries=$(cd "$work/deb" && dpkg-shlibdeps -O debian/touba/usr/bin/* | cut -d= -f2-)
  sed "s/@VERSION@/$version/; s/@ARCHITECTURE@/$(dpkg --print-architecture)/; s|@MAINTAINER@|$maintainer|
    s/@SIZE@/$(du -sk --apparent-size "$root/usr" | cut -f1)/; s/@LIBRARIES@/$libraries/" packaging/deb/control.in >"$root/DEBIAN/control"
  dpkg-deb --root-owner-group -Zgzip --build "$root" "$out" >/dev/null
}

make_rpm() {
  script "$work/rpm/post" load_profile
  script "$work/rpm/postun" "case \$1 in 0) remove_profile ;; esac"
  sed "s/@VERSION@/$version/" packaging/rpm/touba.spec.in >"$work/rpm/touba.spec"
  rpmbuild --quiet -bb --define "_topdir $work/rpm" --define "_dbpath $work/rpm/db" --define "_buildhost localhost" \
    --define "tree $work/tree" --define "scripts $work/rpm" "$work/rpm/touba.spec"
  cp "$work"/rpm/RPMS/*/*.rpm "$out"
}

stage
for form in "${forms[@]}"; do "make_$form"; done
ls "$out"
