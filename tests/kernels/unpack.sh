#!/usr/bin/env bash
# unpack.sh PACKAGE VERSION DIRECTORY: unpacks, once, the latest Debian package whose version begins so.
# Nothing is installed, so the host keeps its own kernel and bubblewrap.
set -euo pipefail
package=$1 wanted=$2 directory=$3
[ ! -d "$directory" ] || exit 0

latest() { apt-cache madison "$package" | awk -v wanted="$wanted" '!found && index($3, wanted) == 1 { print $3; found = 1 }'; }
[ -n "$(latest)" ] || [ "$(id -u)" != 0 ] || apt-get update -qq || true
version=$(latest)
[ -n "$version" ] || { echo "apt offers no $package $wanted. This needs Debian 12's packages." >&2 && exit 1; }

# A kernel's package only names the one that holds it.
if [[ $package == linux-image-* ]]; then
  package=$(apt-cache depends "$package=$version" | awk '$1 == "Depends:" && $2 ~ /^linux-image/ { print $2 }')
  version=$(latest)
fi

echo "Fetching $package $version." >&2
draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT
chmod 777 "$draft"
(cd "$draft" && apt-get download -qq "$package=$version" && dpkg-deb --extract ./*.deb files)
mkdir -p "$(dirname "$directory")"
mv "$draft/files" "$directory"
