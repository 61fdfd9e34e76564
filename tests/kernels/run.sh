#!/usr/bin/env bash
# Boots Debian's 6.1 and 6.12 kernels under QEMU, with no network, and runs guest.sh on each, in a root that is made of
# this host's own packages. Then a Debian 13 boots twice: debian-13.sh installs the deb, and systemd.sh runs calls in
# systemd's units. `run.sh debian-13` does only those two, and `run.sh fetch` only downloads.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin
work=$PWD/target/kernels
root=$work/root

tests/kernels/unpack.sh linux-image-cloud-amd64 6.1. "$work/6.1"
tests/kernels/unpack.sh linux-image-6.12-cloud-amd64 6.12. "$work/6.12"
tests/kernels/unpack.sh busybox-static 1: "$work/busybox"
# A root that was made from another list of packages is made again.
trixie_packages=apparmor,bubblewrap,python3,systemd,libpam-systemd,dbus-user-session
if [ ! -e "$work/trixie.tar" ] || ! grep -qsxF "$trixie_packages" "$work/trixie.packages"; then
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mmdebstrap --quiet --variant=essential --include="$trixie_packages" trixie "$work/draft.tar" "$mirror"
  mv "$work/draft.tar" "$work/trixie.tar"
  echo "$trixie_packages" >"$work/trixie.packages"
fi
[ "${1:-}" != fetch ] || exit 0

make_root() {
  local packages=(bash coreutils dash findutils grep sed mawk tar gzip util-linux mount procps python3 python3-venv gcc libc6-dev bubblewrap)
  local suite node
  suite=$(cargo test --workspace --locked --test suite --no-run 2>&1 | grep -o 'target/debug/deps/suite-[0-9a-f]*')
  node=$(realpath "$(command -v node)")
  dpkg-query --search "$node" >/dev/null 2>&1 && packages+=(nodejs)

  rm -rf "$root"
  mkdir -p "$root"/{usr/{bin,sbin,lib,lib64},dev,proc,sys,tmp,var/tmp,etc,touba/deps}
  ln -s usr/{bin,sbin,lib,lib64} "$root"
  apt-cache depends --recurse --installed --important "${packages[@]}" | grep -v '^[ <]' | sort -u |
    { xargs dpkg-query --listfiles 2>/dev/null || true; } |
    grep -E '^/(bin|sbin|lib|lib64|usr/(bin|sbin|lib|include|share/(zoneinfo|nodejs)))/' |
    sed -E 's,^/(bin|sbin|lib|lib64)/,/usr/\1/,; s,^/,,' | sort -u |
    tar -C / --create --no-recursion --ignore-failed-read --warning=none --files-from - | tar -C "$root" --extract
  # What the packages' own scripts would have made.
  cp -a "$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')" "$root/usr/lib"
  ln -sf gcc "$root/usr/bin/cc"
  ln -sf mawk "$root/usr/bin/awk"
  [ -e "$root/usr/bin/node" ] || cp "$node" "$root/usr/bin/node"
  echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"

  cp target/emulated/touba target/emulated/touba-sandbox tests/kernels/guest.sh "$work/busybox/bin/busybox" "$root/touba"
  cp "$suite" "$root/touba/deps/suite"
  chmod 1777 "$root/tmp" "$root/var/tmp"
  mke2fs -q -F -t ext4 -d "$root" "$work/root.img" 4G >/dev/null
}

# The disk's driver is a module, and so is `unix_diag`, so a small initramfs loads them.
make_initramfs() {
  local files=$work/initramfs module
  rm -rf "$files"
  mkdir -p "$files"/{dev,root}
  cp "$work/busybox/bin/busybox" "$files"
  for module in virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk unix_diag; do
    find "$work/$1" -name "$module.ko*" -exec cp {} "$files" \;
  done
  install tests/kernels/init.sh "$files/init"
  (cd "$files" && find . | cpio --quiet --create --format=newc) >"$work/initramfs.cpio"
}

make_debian_13() {
  rm -rf "$root"
  packaging/dist.sh target/emulated "$root/touba" deb tar
  cp "$work/busybox/bin/busybox" target/emulated/{touba,touba-sandbox} "$root/touba"
  cp tests/kernels/{debian-13.sh,systemd.sh,attach-filter.py} "$root/touba"
  # shellcheck disable=SC2016
  fakeroot sh -ec 'tar -C "$0" -xf "$1/trixie.tar" && mke2fs -q -F -t ext4 -d "$0" "$1/root.img" 2G >/dev/null' "$root" "$work"
}

# boot KERNEL NAME SCRIPT
boot() {
  make_initramfs "$1"
  timeout 1200 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nographic -no-reboot -nic none \
    -kernel "$work/$1"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" \
    -drive "file=$work/root.img,format=raw,if=virtio,snapshot=on" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off script=$3" </dev/null | stdbuf -oL tr -d '\r\033' | tee "$work/$2.log"
  grep -q "^guest $2 passed" "$work/$2.log"
}

cargo build --profile emulated --locked -p touba -p touba-sandbox
if [ "${1:-}" != debian-13 ]; then
  make_root
  boot 6.1 6.1 guest.sh
  boot 6.12 6.12 guest.sh
fi
make_debian_13
boot 6.12 debian-13 debian-13.sh
boot 6.12 systemd systemd.sh
