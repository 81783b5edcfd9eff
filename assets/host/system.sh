# shellcheck shell=sh
# Reads the operating system, and changes nothing. Each function prints lines of a key and a value.

existing() {
  while [ ! -d "$1" ]; do set -- "$(dirname "$1")"; done
  echo "$1"
}

os_release() {
  for file in /etc/os-release /usr/lib/os-release; do
    [ -f $file ] || continue
    # shellcheck source=/dev/null
    (set +u && . $file && printf 'os-ids %s\nos-version %s\nos-name %s\n' "$ID $ID_LIKE" "$VERSION_ID" "$PRETTY_NAME") || true
    return
  done
}

package_managers() {
  for manager in apt-get dnf; do
    if has $manager; then echo manager $manager; fi
  done
}

packages() {
  package_managers
  for package in containerd iptables haproxy keepalived tar; do
    if has $package; then echo package $package; fi
  done
  if has nft; then echo package nftables; fi
  if has dbus-daemon || has dbus-broker; then echo package dbus; fi
  if cni_plugins >/dev/null; then echo package containernetworking-plugins; fi
  if [ -d /proc/sys/net/bridge ] || modinfo br_netfilter >/dev/null 2>&1; then echo package kernel-modules-extra; fi
  if has rpm && rpm -q container-selinux >/dev/null 2>&1; then echo package container-selinux; fi
}

# Files as containerd names them: a path, or a pattern with stars. A link is followed, so that an edit reaches its target.
runtime_files() {
  own_separators=$IFS IFS=
  for pattern in "$@"; do
    # shellcheck disable=SC2086 # The pattern is to be expanded.
    for path in $pattern; do
      [ -f "$path" ] || continue
      text=$(base64 -w 0 "$path")
      echo "runtime-file $(readlink -f "$path"):$text"
    done
  done
  IFS=$own_separators
}

runtime() {
  if [ -f /var/lib/quorate/runtime ]; then
    echo runtime-prepared
    systemctl --quiet is-active containerd || echo runtime-stopped
    # After a change that was cut short, containerd may be running on its old files.
    [ -d /var/lib/quorate/runtime-undo ] || echo "runtime-settings $(cat /var/lib/quorate/runtime)"
  fi
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo unified-cgroups; fi
  if has dockerd; then echo docker; fi
  if has containerd; then
    echo "containerd $(containerd --version 2>&1 | head -n 1)"
  elif has apt-cache; then
    apt-cache policy containerd 2>/dev/null | sed -n 's/^ *Candidate: /containerd-offered /p'
  fi
  config=$(systemctl show --value -p ExecStart containerd 2>/dev/null | sed -nE 's/.* (--config|-c)[ =](\/[^ ]+) .*/\2/p')
  # A file in /run is made from the host's own at each start.
  case $config in '' | /run/*) config=/etc/containerd/config.toml ;; esac
  echo "runtime-config $config"
  runtime_files "$config"
  for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
    if [ -f "$file" ]; then echo "cni-config ${file##*/}"; fi
  done
}

firewall() {
  if [ -f /var/lib/quorate/firewall ]; then echo "firewall-opened $(cat /var/lib/quorate/firewall)"; fi
  if systemctl --quiet is-active firewalld 2>/dev/null; then
    default=$(firewall-cmd --get-default-zone)
    zones=$(firewall-cmd --list-all-zones)
    echo "firewalld $default"
    printf '%s\n' "$zones" | zone_settings | sed 's/^/zone /'
  elif has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf; then
    ufw status | sed -n 's/^Status: active/ufw/p; s/^Quorate .*ALLOW.*/ufw-allows/p'
  fi
}

resolvers() {
  for file in /etc/resolv.conf /run/systemd/resolve/resolv.conf /run/NetworkManager/no-stub-resolv.conf /run/dnsmasq/resolv.conf; do
    if [ -f $file ]; then awk '/^(nameserver|search|domain|options)[ \t]/ { print "resolv", FILENAME, $0 }' $file; fi
  done
}

recent_log() { unit_log "$1" 600 | shorten 2000 | sed "s/^/log $1 /"; }

# How often a unit has restarted in five minutes, how many seconds ago it last did, how long it had run, and its log.
recent_restarts() {
  # The entry that systemd writes as it schedules a restart.
  times=$(journalctl --no-pager -q -o short-unix --since -5min "UNIT=$1" MESSAGE_ID=5eb03494b6584870a536b337290809b3 | cut -d . -f 1)
  [ -n "$times" ] || return 0
  echo "restarts $1 $(echo "$times" | wc -l) $(($(date +%s) - $(echo "$times" | tail -n 1)))"
  echo "$times" | awk -v unit="$1" '{ run = $1 - last; last = $1 } END { if (NR > 1) print "last-run", unit, run }'
  recent_log "$1"
}

# What is wrong with a service that systemd calls active.
troubles() {
  for record in /etc/quorate/services/*.service; do
    unit=${record##*/}
    [ -f "$record" ] || continue
    [ "$(systemctl show --value -p NRestarts "$unit")" -ge 3 ] 2>/dev/null || continue
    recent_restarts "$unit"
  done
  if [ -f /etc/quorate/services/quorate-keepalived.service ] && has keepalived; then
    keepalived --config-test -f /etc/quorate/keepalived.conf 2>&1 | sed -n 's/.*\(Disabling track script\)/disabled-check \1/p'
  fi
}

system() {
  echo "clock $(date +%s)"
  echo "machine $(uname -m)"
  awk '$1 == "MemTotal:" { print "memory-kib", $2 }' /proc/meminfo
  echo "cpus $(getconf _NPROCESSORS_ONLN)"
  # Loop, mapper, RAID and zram devices have no link to a device.
  for disk in /sys/block/*; do
    if [ -e "$disk/device" ] && grep -qsx 0 "$disk/removable"; then echo "disk-sectors $(cat "$disk/size")"; fi
  done
  echo "kernel $(uname -r)"
  echo "hostname $(uname -n)"
  echo "machine-id $(cat /etc/machine-id 2>/dev/null)"
  if has bash; then echo "bash $(readlink -f "$(command -v bash)")"; fi
  if [ -d /run/systemd/system ]; then echo systemd; fi
  os_release
  packages
  runtime
  firewall
  resolvers
  with_secret_words troubles
  if has_swap; then echo swap; fi
  if has_selinux; then getsebool haproxy_connect_any keepalived_connect_any 2>&1 | sed 's/^/selinux /'; fi
  if { has apt-get || [ -d /etc/needrestart ]; } && [ ! -f /etc/needrestart/conf.d/quorate.conf ]; then echo unattended; fi
  if has apt-get && [ ! -f /etc/apt/apt.conf.d/99quorate ]; then echo unattended; fi
  if [ -f /etc/modules-load.d/quorate.conf ] && [ -d /proc/sys/net/bridge ]; then echo modules; fi
  if [ -f /etc/sysctl.d/90-quorate.conf ]; then
    off=$(while read -r key _; do grep -sx 0 "/proc/sys/$key" || true; done </etc/sysctl.d/90-quorate.conf)
    if [ -z "$off" ]; then echo sysctls; fi
  fi
  for unit in /etc/systemd/system/kubelet.service /lib/systemd/system/kubelet.service; do
    if [ -f $unit ]; then echo other-kubelet; fi
  done
  if [ ! -f /var/lib/quorate/owner ] && holds_files /var/lib/kubelet; then echo other-kubelet; fi
  for folder in /opt/quorate /var/lib/etcd /var/lib/kubelet; do
    df -Pk "$(existing $folder)" | awk 'NR == 2 { print "free-kib", $4 }'
  done
  has ip || { echo "it has no ip command; install iproute2, which RHEL calls iproute" >&2 && exit 1; }
  # On a point-to-point link, the length stands after the peer's address.
  ip -o addr show scope global | awk '{ length_ = ""; if ($5 == "peer") { length_ = $6; sub(/^[^\/]*/, "", length_) } print "address", $2, $4 length_ }'
}

# The one write, to a file that has no name by then. 2300 bytes is a usual entry in etcd's log.
fsync_time() {
  folder=$(existing /var/lib/etcd)
  ! holds_files /var/lib/etcd || return 0
  file=$(mktemp "$folder/.quorate-unfinishedXXXXXX") || return 0
  exec 8>"$file"
  rm -f "$file"
  began=$(date +%s%N)
  if dd if=/dev/zero of=/proc/self/fd/8 bs=2300 count=20 oflag=dsync 2>/dev/null; then
    case $began in *[!0-9]*) ;; *) echo "fsync-micros $((($(date +%s%N) - began) / 20000))" ;; esac
  fi
}
