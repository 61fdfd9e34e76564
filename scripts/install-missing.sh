#!/usr/bin/env bash
# Installs those of the named requirements that this machine lacks, and says so first.
set -euo pipefail

# The tests also run as an ordinary user, who cannot reach programs in root's home.
system_has() { PATH=/usr/local/bin:/usr/bin:/bin command -v "$1" >/dev/null; }

is_present() {
  case $1 in
    bwrap | git) system_has "$1" ;;
    mke2fs | runc) PATH=$PATH:/usr/sbin command -v "$1" >/dev/null ;;
    system-python) system_has python3 && PATH=/usr/bin:/bin python3 -c 'import ensurepip' 2>/dev/null ;;
    system-node | go) system_has "${1#system-}" || { [ "$(id -u)" != 0 ] && command -v "${1#system-}" >/dev/null; } ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

package_of() {
  case $1:$2 in
    *:bwrap) echo bubblewrap ;;
    apt-get:system-python) echo python3 python3-venv ;;
    pacman:python3 | pacman:system-python) echo python ;;
    *:system-python) echo python3 ;;
    *:node | *:system-node) echo nodejs ;;
    apt-get:cc) echo gcc libc6-dev ;;
    dnf:cc) echo gcc glibc-static ;;
    *:cc) echo gcc ;;
    apt-get:go) echo golang-go ;;
    dnf:go) echo golang ;;
    apt-get:qemu-system-x86_64) echo qemu-system-x86 ;;
    apt-get:qemu-system-aarch64) echo qemu-system-arm ;;
    *:mke2fs) echo e2fsprogs ;;
    *:dpkg-shlibdeps) echo dpkg-dev ;;
    apt-get:rpmbuild) echo rpm ;;
    dnf:rpmbuild) echo rpm-build ;;
    apt-get:c++) echo g++ ;;
    dnf:ip) echo iproute ;;
    *:ip) echo iproute2 ;;
    apt-get:ssh) echo openssh-client ;;
    dnf:ssh) echo openssh-clients ;;
    pacman:ssh) echo openssh ;;
    *:rg) echo ripgrep ;;
    *:unshare) echo util-linux ;;
    apt-get:pgrep) echo procps ;;
    *:pgrep) echo procps-ng ;;
    dnf:shellcheck) echo ShellCheck ;;
    *) echo "$2" ;;
  esac
}

missing=()
for requirement in "$@"; do
  is_present "$requirement" || missing+=("$requirement")
done
[ ${#missing[@]} -gt 0 ] || exit 0

manager=
for candidate in apt-get dnf pacman; do
  if command -v "$candidate" >/dev/null; then manager=$candidate && break; fi
done

packages=()
for requirement in "${missing[@]}"; do
  read -ra names <<<"$(package_of "$manager" "$requirement")"
  packages+=("${names[@]}")
done

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
if [ -z "$manager" ] || { [ ${#as_root[@]} -gt 0 ] && ! command -v sudo >/dev/null; }; then
  echo "This machine lacks ${packages[*]}. Install them, then run this again." >&2
  exit 1
fi

echo "This machine lacks ${packages[*]}. Installing with ${as_root[*]:+sudo }$manager." >&2
case $manager in
  apt-get)
    # One unreachable source must not stop an install from the others.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
    ;;
  dnf) "${as_root[@]}" dnf install -y "${packages[@]}" ;;
  pacman) "${as_root[@]}" pacman -S --needed --noconfirm "${packages[@]}" ;;
esac
