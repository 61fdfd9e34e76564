# shellcheck shell=sh
# Begins each script of the packages. A failure here does not fail an installation: `touba probe` shows it.
profile=/etc/apparmor.d/touba
PATH=$PATH:/usr/sbin:/sbin

apparmor_is_active() { [ -e /sys/kernel/security/apparmor/.replace ]; }

load_profile() {
  major=$(apparmor_parser --version 2>/dev/null | sed -n '1s/[^0-9]*\([0-9]*\).*/\1/p')
  # An older parser rejects the profile, and would then fail the host's whole reload.
  [ "${major:-0}" -ge 4 ] && [ -d /etc/apparmor.d ] || return 0
  install -m 644 /usr/share/touba/apparmor/touba $profile || return 0
  apparmor_is_active || return 0
  apparmor_parser --replace --skip-read-cache --write-cache $profile ||
    echo "touba: its AppArmor profile could not be loaded. Run 'touba probe' as an ordinary user." >&2
}

remove_profile() {
  if [ -e $profile ] && apparmor_is_active; then apparmor_parser --remove $profile 2>/dev/null || true; fi
  rm -f $profile /etc/apparmor.d/disable/touba /var/cache/apparmor/*/touba
}
