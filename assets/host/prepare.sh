# shellcheck shell=sh disable=SC2154 # $originals is from change.sh.
# Gets the operating system ready for a node. Whatever is changed is noted first, for `reset`.

# The family's own file in os/ has `install_with_manager`.
install_packages() {
  unlock
  # The package manager of an engine that was killed may still be running.
  exec 8>/var/lib/quorate/packages.lock
  flock -w 900 8 || { echo "an earlier installation still holds /var/lib/quorate/packages.lock" >&2 && exit 1; }
  # An installation that was cut short may have left a package that looks whole.
  # shellcheck disable=SC2046 # The file holds words.
  if [ -f /var/lib/quorate/installing ]; then set -- "$@" $(cat /var/lib/quorate/installing); fi
  [ $# -gt 0 ] || return 0
  umask 022
  install_with_manager "$@"
  # Quorate runs these under units of its own, and Debian starts the packages' units as it installs them.
  for package in "$@"; do
    case $package in haproxy | keepalived) systemctl --quiet disable --now "$package" ;; esac
  done
  rm /var/lib/quorate/installing
}

# note_packages ASKED NEW
note_packages() {
  put /var/lib/quorate/installing "$1"
  put "$originals/packages" "$(cat "$originals/packages" 2>/dev/null || true) $2"
  commit
}

swap_off() {
  has_swap || return 0
  unlock
  [ -f /var/lib/quorate/masked-swap ] || { put /var/lib/quorate/masked-swap "$(awk '/^\// { print $1 }' /proc/swaps)" && commit; }
  systemctl --quiet mask swap.target
  swapoff -a
}

load_modules() {
  grep -qw overlay /proc/filesystems || modprobe overlay
  if [ ! -d /proc/sys/net/bridge ]; then
    note_once br_netfilter ''
    modprobe br_netfilter
  fi
  publish /etc/modules-load.d/quorate.conf 'overlay
br_netfilter
'
}

# Each argument is a key, as a path below /proc/sys, then = and a value.
set_sysctls() {
  # A host that forwards ignores router advertisements, and drops the routes that it had from them.
  case $* in *ipv6/conf/all/forwarding*)
    for link in $(ip -6 route show proto ra | sed -n 's/.* dev \([^ ]*\).*/\1/p' | sort -u); do
      if grep -qsx '[12]' "/proc/sys/net/ipv6/conf/$link/accept_ra"; then set -- "net/ipv6/conf/$link/accept_ra=2" "$@"; fi
    done
    ;;
  esac
  before='' lines=''
  for setting in "$@"; do
    before="${setting%=*}=$(cat "/proc/sys/${setting%=*}") $before"
    lines="$lines${setting%=*} = ${setting#*=}
"
  done
  note_once sysctls "$before"
  for setting in "$@"; do echo "${setting#*=}" >"/proc/sys/${setting%=*}"; done
  publish /etc/sysctl.d/90-quorate.conf "$lines"
}

# The policy lets HAProxy bind and reach only the web's ports, and keepalived's checks reach little more.
allow_balancers() {
  has_selinux || return 0
  unlock
  note_once selinux "$(getsebool haproxy_connect_any keepalived_connect_any | awk '$3 == "off" { printf "%s=off ", $1 }')"
  setsebool -P haproxy_connect_any=on keepalived_connect_any=on
}

# An unattended upgrade would restart a service, or reboot, on every host at once and with no quorum check.
# The files are written even where neither program is installed yet.
hold_back_unattended() {
  # shellcheck disable=SC2016 # It is Perl.
  replacing /etc/needrestart/conf.d/quorate.conf publish /etc/needrestart/conf.d/quorate.conf '$nrconf{override_rc}{qr(^quorate-)} = 0;
$nrconf{override_rc}{qr(^containerd)} = 0;
'
  has apt-get || return 0
  # The package of containerd restarts it.
  replacing /etc/apt/apt.conf.d/99quorate publish /etc/apt/apt.conf.d/99quorate 'Unattended-Upgrade::Automatic-Reboot "false";
Unattended-Upgrade::Package-Blacklist { "containerd"; };
'
}

set_cni_configs_aside() {
  for name in "$@"; do replacing "/etc/cni/net.d/$name" rm -f "/etc/cni/net.d/$name"; done
}
