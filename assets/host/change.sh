# shellcheck shell=sh disable=SC2154 # $root is from look.sh.
# Changes a host. Each function is safe to repeat. Secrets pass only through the shell's own printf.

# Without -d, Ubuntu's sync flushes every file system, whatever files it is given.
flush() { sync -d "$@"; }

# A file that was moved into place has the SELinux label of where it was made.
relabel() { if has_selinux; then restorecon -R "$@"; fi; }

# Takes the host's lock, and refuses an engine older than the newest that it has seen.
# The epoch is a link's target, which takes no block, so that a full disk can still be cleared.
admit() {
  fence=$1 epoch=$2
  mkdir -p "$root/var/lib/quorate/epochs"
  exec 9>"$root/var/lib/quorate/lock"
  flock -w 50 9 || { echo "another change holds /var/lib/quorate/lock" >&2 && exit 1; }
  newest=0
  if [ -L "$root/var/lib/quorate/epochs/$1" ]; then newest=$(readlink "$root/var/lib/quorate/epochs/$1"); fi
  if [ "$newest" -gt "$2" ]; then exit 75; fi
  if [ "$newest" -lt "$2" ]; then
    ln -sfn "$2" "$root/var/lib/quorate/epochs/new"
    mv -fT "$root/var/lib/quorate/epochs/new" "$root/var/lib/quorate/epochs/$1"
    flush "$root/var/lib/quorate/epochs"
  fi
  sweep
}

# Removes the keys and the snapshots that a killed script was writing. One that is at work holds a lock.
sweep() {
  find "$root/etc/kubernetes/" "$root/var/lib/kubelet/pki/" -xdev -type f -name '.quorate-unfinished-*' -delete 2>/dev/null || true
  for left in "$root/var/lib/etcd/.quorate-unfinished-restore."*; do
    if [ -d "$left" ]; then flock -n "$left" rm -rf "$left" || true; fi
  done
}

# What is put and not committed goes when the script ends, as does the path in $temporary.
staged='' temporary=''
tidy() {
  for path in $staged; do rm -f "${path%/*}/.quorate-unfinished-${path##*/}"; done
  [ -z "$temporary" ] || rm -rf "$temporary"
}
trap tidy EXIT
# dash runs no trap for EXIT when a signal ends it.
trap 'exit 1' HUP INT PIPE TERM

# For long work that no later engine could be harmed by.
unlock() { exec 9>&-; }
relock() { admit "$fence" "$epoch"; }

# It exits by itself, as `set -e` is off on the left of &&.
put() {
  [ -d "${1%/*}" ] || mkdir -p "${1%/*}"
  staged="$staged $1"
  printf %s "$2" >"${1%/*}/.quorate-unfinished-${1##*/}" ||
    { echo "$1 cannot be written; is the disk full?" >&2 && exit 1; }
}

# Moves what was put into place, in order, once all of it is on the disk.
commit() {
  set --
  for path in $staged; do set -- "$@" "${path%/*}/.quorate-unfinished-${path##*/}"; done
  flush "$@"
  set --
  for path in $staged; do
    mv -f "${path%/*}/.quorate-unfinished-${path##*/}" "$path"
    set -- "$@" "${path%/*}"
  done
  flush "$@"
  # shellcheck disable=SC2086 # Quorate's own paths have no spaces.
  relabel $staged
  staged=
}

# For what systemd and other users read.
publish() { (umask 022 && put "$1" "$2" && commit); }

# How the host was before Quorate changed it, for `reset`.
originals=/var/lib/quorate/originals

fingerprint() {
  if [ -L "$1" ]; then readlink "$1"; elif [ -e "$1" ]; then sha256sum <"$1"; else echo absent; fi
}

# replacing PATH COMMAND...: runs a command that writes or removes a file outside Quorate's own folders.
# If the host's owner has changed that file since Quorate last did, theirs is the one to go back to.
replacing() {
  replaced=$1
  shift
  note=$originals/files/$(printf %s "$replaced" | sha256sum | cut -c -32)
  if [ -f "$note/written" ] && [ "$(cat "$note/written")" != "$(fingerprint "$replaced")" ]; then rm -rf "$note"; fi
  if [ ! -d "$note" ]; then
    rm -rf "$originals/unfinished"
    mkdir -p "$originals/files" "$originals/unfinished"
    printf %s "$replaced" >"$originals/unfinished/path"
    if [ -e "$replaced" ] || [ -L "$replaced" ]; then cp -a "$replaced" "$originals/unfinished/file"; fi
    find "$originals/unfinished" -type f -exec sync -d {} +
    mv -T "$originals/unfinished" "$note"
  fi
  rm -f "$note/written"
  (umask 022 && mkdir -p "${replaced%/*}")
  "$@"
  fingerprint "$replaced" >"$note/written"
}

# Keeps only the first note of a name.
note_once() { [ -f "$originals/$1" ] || { put "$originals/$1" "$2" && commit; }; }

note_the_host() {
  absent=
  for folder in /etc/cni /etc/containerd /etc/containerd/certs.d /etc/iproute2/rt_addrprotos.d /etc/iproute2 /etc/kubernetes /etc/needrestart \
    /etc/systemd/logind.conf.d /etc/systemd/system/containerd.service.d /opt/cni /opt/containerd /usr/libexec/kubernetes \
    /usr/local/lib/systemd /var/lib/cni /var/lib/containerd /var/lib/etcd /var/lib/haproxy /var/lib/kubelet \
    /var/log/containers /var/log/kubernetes /var/log/pods; do
    [ -e $folder ] || absent="$absent $folder"
  done
  note_once absent-folders "$absent"
  # Whoever removed a containerd may have kept its data.
  if holds_files /var/lib/containerd; then note_once containerd-data ''; fi
  state=missing
  if has containerd; then state="$(systemctl is-enabled containerd 2>/dev/null || true) $(systemctl is-active containerd || true)"; fi
  note_once containerd "$state"
}

claim() {
  if [ ! -f /var/lib/quorate/owner ]; then
    note_the_host
    put /var/lib/quorate/owner "$1" && commit
  fi
  [ "$(cat /var/lib/quorate/owner)" = "$1" ] || { echo "it is claimed by another cluster" >&2 && exit 1; }
}

disown_host() {
  if [ "$(cat /var/lib/quorate/owner 2>/dev/null)" = "$1" ]; then rm /var/lib/quorate/owner; fi
}

# Takes standard input into $received, if it has this checksum.
receive() {
  unlock
  mkdir -p /opt/quorate
  find /opt/quorate -maxdepth 1 -name 'upload.*' -mmin +60 -delete
  received=$(mktemp /opt/quorate/upload.XXXXXX)
  temporary=$received
  cat >"$received"
  sum=$(sha256sum <"$received")
  [ "${sum%% *}" = "$1" ] || { echo "the upload does not have the checksum that the plan pins" >&2 && exit 1; }
}

install_program() {
  receive "$2"
  chmod 755 "$received"
  flush "$received"
  mkdir -p "${1%/*}"
  mv -f "$received" "$1"
  relabel "$1"
}

end_port_check() {
  [ -f /run/quorate-port-check ] || return 0
  systemctl stop quorate-port-check 2>/dev/null || true
  rm -f /run/quorate-port-check
}

define_service() {
  unit=/etc/systemd/system/$1
  existed=
  if [ -f "$unit" ]; then existed=yes; fi
  publish "$unit" "$2"
  put "/etc/quorate/services/$1" "$3" && commit
  # `systemctl enable` would reload every unit each time.
  mkdir -p /etc/systemd/system/multi-user.target.wants
  ln -sf "$unit" /etc/systemd/system/multi-user.target.wants/
}

ensure_service() {
  end_port_check
  define_service "$@"
  if [ -n "$existed" ]; then systemctl daemon-reload; fi
  # systemd may remember a unit of this name whose removal was cut short.
  systemctl start "$1" 2>/dev/null || { systemctl daemon-reload && systemctl start "$1"; }
}

stop_service() {
  if [ -f "/etc/systemd/system/$1" ]; then systemctl stop "$1"; fi
}

remove_service() {
  # An API server with no etcd takes a minute to stop by itself, and has nothing to save.
  if [ "$1" = quorate-kube-apiserver.service ] && systemctl --no-block stop "$1" 2>/dev/null; then
    timeout 3 systemctl stop "$1" || systemctl kill -s KILL "$1" 2>/dev/null || true
  fi
  stop_service "$1"
  rm -f "/etc/systemd/system/multi-user.target.wants/$1" "/etc/quorate/services/$1" "/etc/systemd/system/$1"
}

remove_services() {
  for unit in "$@"; do
    remove_service "$unit"
    rm -rf "$root/etc/kubernetes/rolling/$(basename "${unit#quorate-}" .service)"
  done
}

# kube-proxy's own clean-up fails over whatever a host lacks, such as ipset, and goes on all the same.
forget_proxy_rules() { "$1" --cleanup >/dev/null 2>&1 || true; }

reload() {
  if systemctl --quiet is-active "$1"; then systemctl kill --kill-who=main -s "$2" "$1"; fi
}

# The signal is sent each time, since an earlier attempt may have ended between the two.
reconfigure() {
  put "$3" "$4" && commit
  reload "$1" "$2"
}

# A reload forgets the settings that were never made permanent, and one of those may be what lets SSH in.
reload_firewalld() {
  permanent=$(firewall-cmd --permanent --list-all-zones)
  running=$(firewall-cmd --list-all-zones)
  passing=$(printf '%s\n' "$running" | zone_settings | grep -vxF "$(printf '%s\n' "$permanent" | zone_settings)" | grep -v '^quorate-pods \| service quorate$') || true
  firewall-cmd --reload >/dev/null
  printf '%s\n' "$passing" | while read -r zone kind value; do
    [ -z "$zone" ] || firewall-cmd -q --zone="$zone" "--add-$kind${value:+=$value}" || true
  done
}

is_there() { [ -e "$1" ] || [ -L "$1" ]; }

# Each of the spec's files has a folder with its record, and with the file that was there before it.
notes_on() { echo "$root/var/lib/quorate/files/$(printf %s "$1" | sha256sum | cut -c -32)"; }

# Leaves the path as it was before the spec had it.
withdraw_file() {
  file=$root$1 notes=$(notes_on "$1")
  [ -f "$notes/record" ] || return 0
  if is_there "$notes/before"; then
    mkdir -p "${file%/*}"
    cp -aT --remove-destination "$notes/before" "$file"
    relabel "$file"
  else
    rm -f "$file"
    made=${file%/*}
    while [ "$made" != "$(cat "$notes/folder")" ] && rmdir "$made" 2>/dev/null; do made=${made%/*}; done
  fi
}
