# shellcheck shell=sh
# Reads a host, and changes nothing. Each function prints lines of a key and a value.

# What the host's paths start with. Only a lab host has one, which lab.sh sets in place of this line.
root=

has() { command -v "$1" >/dev/null 2>&1; }

holds_files() {
  [ -e "$1" ] || return 1
  found=$(find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name '.quorate-unfinished*') || exit 1
  [ -n "$found" ]
}

volume() {
  if ! holds_files "$root/var/lib/etcd"; then
    echo volume empty
  elif [ -f "$root/var/lib/etcd/quorate-member.json" ]; then
    printf 'marker %s\n' "$(tr -d '\n' <"$root/var/lib/etcd/quorate-member.json")"
    if holds_files "$root/var/lib/etcd/member/wal"; then echo has-data; fi
  fi
}

# Leaves out those of a check of the ports, which gives way to any service.
sockets() {
  of_check=
  if [ -f /run/quorate-port-check ]; then
    of_check=$(find "/proc/$(cat /run/quorate-port-check)/fd" -type l -printf '%l ' 2>/dev/null) || true
  fi
  # keepalived listens on a raw socket, for protocol 112.
  cat /proc/net/tcp /proc/net/tcp6 /proc/net/raw /proc/net/raw6 2>/dev/null |
    awk -v of_check="$of_check" 'index(of_check, "[" $10 "]") { next }
      $4 == "0A" || ($4 == "07" && $2 ~ /:0070$/) { print "listens", $2, $10 }'
}

listeners() { sockets | cut -d ' ' -f 1,2; }

# Runs a command, and lists the sockets that were open both before and after it.
listeners_through() {
  sockets_before=$(sockets)
  "$@"
  { printf '%s\n' "$sockets_before" && sockets; } | awk 'NF && seen[$0]++ { print $1, $2 }'
}

# Each of the spec's files: its checksum and mode as they are, and then its record.
placed_files() {
  for record in "$root/var/lib/quorate/files/"*/record; do
    [ -f "$record" ] || continue
    read -r placed rest <"$record" || true
    now=absent
    if [ -f "$root$placed" ]; then now=$(sha256sum <"$root$placed" | cut -c -64):$(stat -c %a "$root$placed"); fi
    echo "placed $now $placed $rest"
  done
}

disk_facts() {
  volume
  placed_files
  if [ -f "$root/var/lib/quorate/owner" ]; then printf 'owner %s\n' "$(cat "$root/var/lib/quorate/owner")"; fi
  set --
  for folder in "$root/etc/kubernetes" "$root/opt/quorate/bin" "$root/var/lib/quorate/images"; do
    if [ -e "$folder" ]; then set -- "$@" "$folder/"; fi
  done
  if [ $# -gt 0 ]; then
    found=$(find "$@" ! -type d)
    printf '%s\n' "$found" | sed -n "s|^$root/|file /|p"
  fi
  if [ -f "$root/var/lib/quorate/joined" ]; then echo file /var/lib/quorate/joined; fi
}

facts() {
  disk_facts
  # Otherwise a service that starts or stops just now would look like another program on its port.
  listeners_through service_states /etc/quorate/services
}

service_states() {
  records=$1
  set --
  for file in "$records"/*.service; do
    if [ -f "$file" ]; then set -- "$@" "${file##*/}"; fi
  done
  if [ $# -gt 0 ]; then
    states=$(systemctl show -p Id -p ActiveState -p NRestarts "$@")
    printf '%s\n\n' "$states" | awk -F= -v records="$records" 'NF { is[$1] = $2; next } {
      definition = ""
      getline definition <(records "/" is["Id"])
      print "unit", is["ActiveState"], is["Id"]
      print "service", is["ActiveState"], is["NRestarts"] + 0, definition
    }'
  fi
}

cni_plugins() {
  for folder in /opt/cni/bin /usr/lib/cni /usr/libexec/cni; do
    if [ -x $folder/bridge ] && [ -x $folder/loopback ]; then echo $folder && return; fi
  done
  return 1
}

# Swap that was only turned off by hand is back after a reboot.
has_swap() {
  grep -qs '^/' /proc/swaps || { [ ! -L /etc/systemd/system/swap.target ] && grep -qsE '^[^#]*[[:space:]]swap[[:space:]]' /etc/fstab; }
}

has_selinux() { has selinuxenabled && selinuxenabled; }

# Checksums of the words in the files that came from Secrets. The engine masks those words in what programs say.
secret_words=$root/var/lib/quorate/secret-words

# Call it after reading a log, so that it covers a file that was written meanwhile.
list_secret_words() {
  sums=
  if [ -f "$secret_words" ]; then sums=$(tr '\n' ' ' <"$secret_words") || exit 1; fi
  echo "secret-words $sums"
}

# with_secret_words COMMAND...: they come first, so that output which is cut short still has them.
with_secret_words() {
  quoting=$("$@")
  list_secret_words
  printf '%s\n' "$quoting"
}

# When a reset erased those checksums. Nothing could mask an older entry of a log, so none is shown.
logs_since() { readlink /var/lib/quorate/logs-since || echo 1; }

# last_entries COUNT MATCH... Without --reverse, older versions give the first entries after --since.
last_entries() {
  since=$(logs_since)
  entries=$(journalctl --no-pager -q -o cat --reverse --since "@$since" -n "$@") || return 1
  printf '%s\n' "$entries" | tac
}

# What a unit's program wrote, without systemd's remarks. Only if it wrote nothing do those say why.
unit_log() {
  written=$(last_entries "$2" "_SYSTEMD_UNIT=$1" _TRANSPORT=stdout)
  [ -n "$written" ] || written=$(last_entries "$2" -p err -u "$1")
  printf '%s\n' "$written"
}

# Shortens each line to at most $1 bytes. It cuts between words, since half a secret would not be recognised.
shorten() { awk -v most="$1" 'length($0) > most { $0 = substr($0, 1, most); sub(/[^ ",:]*$/, "...") } { print }'; }

# Lines of a zone, a kind of setting and one value, from `firewall-cmd --list-all-zones`.
zone_settings() {
  awk '/^[^ \t]/ { zone = $1; next }
    /^[ \t]+rule / { sub(/^[ \t]+/, ""); print zone, "rich-rule", $0; next }
    /^[ \t]+port=/ { print zone, "forward-port", $1; next }
    $1 ~ /^(interfaces|sources|services|ports|protocols|source-ports):$/ {
      kind = $1; sub(/s:$/, "", kind)
      for (i = 2; i <= NF; i++) print zone, kind, $i
    }
    $1 == "masquerade:" && $2 == "yes" { print zone, "masquerade" }'
}
