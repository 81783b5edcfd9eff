# shellcheck shell=sh
# Reads how a host is doing, and changes nothing. It runs every few seconds, so it is kept cheap.

# The time that the CPUs were busy, and all their time. Waiting for a disk counts as idle.
cpu_ticks() {
  awk '$1 == "cpu" { all = $2 + $3 + $4 + $5 + $6 + $7 + $8 + $9; printf "cpu %.0f %.0f\n", all - $5 - $6, all }' /proc/stat
}

disks() {
  for folder in / /var/lib/etcd /var/lib/kubelet /var/lib/containerd /var/log; do
    # A root that is a read-only image is always full, and no fault.
    if [ -w $folder ]; then
      set -- "$@" $folder
    elif [ -d $folder ] && [ $folder != / ]; then
      echo "read-only $folder"
    fi
  done
  [ $# -gt 0 ] || return 0
  found=$(df -k --output=used,avail,iused,iavail,target "$@")
  printf '%s\n' "$found" | awk 'NR > 1 && !seen[$5]++ { $1 = $1; print "disk", $0 }'
}

# Debian's packages leave a file. On any system, a kernel that was installed since the boot is not the one that runs.
needs_reboot() {
  [ ! -e /run/reboot-required ] || return 0
  booted=$(awk '$1 == "btime" { print $2 }' /proc/stat)
  find /boot -maxdepth 1 -name 'vmlinuz-*' ! -name '*rescue*' ! -name "vmlinuz-$(uname -r)" -newerct "@$booted" 2>/dev/null | grep -q .
}

# For each unit: its state, its restarts, and the seconds since that state began, or -1.
unit_states() {
  for record in /etc/quorate/services/*.service; do
    if [ -f "$record" ]; then set -- "$@" "${record##*/}"; fi
  done
  if [ -f /etc/quorate/services/quorate-kubelet.service ]; then set -- "$@" containerd.service; fi
  [ $# -gt 0 ] || return 0
  states=$(systemctl show -p Id -p ActiveState -p NRestarts -p StateChangeTimestampMonotonic "$@")
  printf '%s\n\n' "$states" | awk -F= -v uptime="$(cut -d ' ' -f 1 /proc/uptime)" 'NF { is[$1] = $2; next } {
    changed = is["StateChangeTimestampMonotonic"]
    printf "%s %s %d %d\n", is["Id"], is["ActiveState"], is["NRestarts"], (changed > 0 ? uptime - changed / 1e6 : -1)
  }' | while read -r unit state restarts age; do
    echo "state $unit $state $restarts $age"
    if [ "$state" = failed ]; then
      recent_log "$unit"
    elif [ "$state" != inactive ] && [ "$restarts" -ge 3 ] && [ "$age" -le 60 ]; then
      recent_restarts "$unit"
    fi
  done
}

figures() {
  cpu_ticks
  sleep 0.2
  cpu_ticks
  os_release
  echo "kernel $(uname -r)"
  echo "uptime $(cut -d . -f 1 /proc/uptime)"
  echo "cpus $(getconf _NPROCESSORS_ONLN)"
  awk '$1 == "MemTotal:" { all = $2 } $1 == "MemAvailable:" { printf "memory %.0f %.0f\n", all - $2, all }' /proc/meminfo
  disks
  if needs_reboot; then echo reboot-required; fi
  units=$(unit_states)
  case $units in *'log '*) list_secret_words ;; esac
  printf '%s\n' "$units"
}

# Entries as JSON, one on each line, up to $1 bytes. The other arguments choose them.
journal() {
  most=$1
  shift
  echo "logs-since $(logs_since)"
  fields=MESSAGE,UNIT,_SYSTEMD_UNIT,COREDUMP_UNIT
  { journalctl --no-pager -q --all -o json --output-fields=$fields "$@" 2>&1 || echo journal-failed; } | head -c "$most"
}
