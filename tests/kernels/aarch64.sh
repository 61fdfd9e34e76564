#!/usr/bin/env bash
# Builds Touba's packages for aarch64, and boots Debian 12 with Linux 6.12 for that architecture under QEMU, with no
# network. There aarch64-guest.sh installs them, and runs the promise tests under both mechanisms.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin
work=$PWD/target/kernels/aarch64 built=target/aarch64-unknown-linux-gnu
root=$work/root

if [ ! -e "$work/packages.tar" ]; then
  mkdir -p "$work"
  packages=bash,coreutils,dash,findutils,grep,sed,mawk,tar,gzip,util-linux,procps,python3,python3-venv,nodejs,gcc,libc6-dev
  # shellcheck disable=SC2016
  apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | grep -E ' bookworm(-security)? ' | sort -u >"$work/sources.list"
  mmdebstrap --quiet --architectures=arm64 --variant=extract --include="$packages,bubblewrap,busybox-static,linux-image-6.12-cloud-arm64" \
    bookworm "$work/draft.tar" "$work/sources.list"
  mv "$work/draft.tar" "$work/packages.tar"
fi
[ "${1:-}" != fetch ] || exit 0
packaging/portable.sh aarch64 release
packaging/portable.sh aarch64 dev -p touba-tests --test suite

rm -rf "$root" "$work/initramfs"
mkdir -p "$root"/{usr/{bin,sbin,lib},dev,proc,sys,touba/deps} "$work/initramfs"/{dev,root}
ln -s usr/{bin,sbin,lib} "$root"
tar -C "$root" --keep-directory-symlink --exclude=./dev --exclude=./usr/share/{doc,man,locale} -xf "$work/packages.tar"
# What the packages' own scripts would have made.
/usr/bin/python3 -m compileall -qq -s "$root" -p / "$root/usr/lib/python3.11" || true
ln -sf gcc "$root/usr/bin/cc"
ln -sf mawk "$root/usr/bin/awk"
echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
install -d -m 1777 "$root/tmp" "$root/var/tmp"
packaging/bundles.sh $built/release "$root/touba/dist"
cp tests/kernels/aarch64-guest.sh "$root/touba"
cp "$(find $built/debug/deps -name 'suite-*' -executable -printf '%T@ %p\n' | sort -n | tail -n 1 | cut -d' ' -f2)" "$root/touba/deps/suite"
mke2fs -q -F -t ext4 -d "$root" "$work/root.img" 4G >/dev/null

cp "$root/usr/bin/busybox" "$work/initramfs"
for module in 'virtio_pci*' virtio_blk unix_diag; do
  find "$root/usr/lib/modules" -name "$module.ko*" -exec cp {} "$work/initramfs" \;
done
install tests/kernels/init.sh "$work/initramfs/init"
(cd "$work/initramfs" && find . | cpio --quiet --create --format=newc) >"$work/initramfs.cpio"

timeout 2400 qemu-system-aarch64 -machine virt -accel tcg -cpu cortex-a72 -smp 2 -m 3G -nographic -no-reboot -nic none \
  -kernel "$root"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" -drive "file=$work/root.img,format=raw,if=virtio,snapshot=on" \
  -append "console=ttyAMA0 loglevel=1 panic=-1 mitigations=off script=aarch64-guest.sh" </dev/null |
  stdbuf -oL tr -d '\r\033' | tee "$work/guest.log"
grep -q "^guest aarch64 passed" "$work/guest.log"
