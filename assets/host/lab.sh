# shellcheck shell=sh disable=SC2154 # agent.rs sets $quorate and $host_folder.
# Starts every script of a lab host, which is a folder on the user's own machine.
# Of the other files, such a host gets only what `LAB_DEFINITIONS` in scripts.rs lists. This one supplies the rest.
set -eu
umask 077
export LC_ALL=C

# The root is relative, so no script has to cope with the characters in the folder's name.
cd "${host_folder:?}"
[ -f host.json ] || { echo "$host_folder is not the folder of a lab host" >&2 && exit 1; }
readonly root=.

for program in awk find flock sed sha256sum; do
  command -v $program >/dev/null || { echo "this machine has no $program command. Install it" >&2 && exit 1; }
done

# The supervisor stands in for systemd. A service outlives the script, so it must not inherit the script's lock.
systemctl() {
  case $1 in
    daemon-reload | reset-failed) ;;
    *) "$quorate" __lab-service "$host_folder" "$*" </dev/null 9>&- ;;
  esac
}

# The supervisor reads a service's definition, and needs no unit file.
definition_of() { echo "$root/etc/quorate/services/$(basename "${1#quorate-}" .service).json"; }

define_service() {
  # shellcheck disable=SC2034 # `ensure_service` reads it.
  existed=
  put "$(definition_of "$1")" "$3" && commit
}

stop_service() { systemctl stop "$1"; }

remove_service() {
  definition=$(definition_of "$1")
  [ -f "$definition" ] || return 0
  systemctl kill "$1"
  rm "$definition"
}

# A lab host is never marked with an owner, so its etcd data says whose it is.
is_claimed_by() {
  found=$(volume) || exit 1
  case $found in 'volume empty' | marker*"\"$1\""*) ;; *) return 1 ;; esac
  # A reset would follow a link out of the folder, and erase what it finds there.
  found=$(find "$root" -type l ! -path "$root/var/lib/quorate/epochs/*") || exit 1
  [ -z "$found" ] || { echo "it cannot be reset while it has symbolic links. Remove $found" >&2 && exit 1; }
}

leave_as_found() { rm -rf "$root/opt/quorate"; }

hide_older_logs() { rm -f "$root/var/log/"*.log "$root/var/log/"*.log.old; }

# With -f it would flush the user's whole file system.
sync() { [ "$1" = -f ] || command sync "$@"; }

# A lab host has no SELinux, keepalived, port check or kubelet.
relabel() { :; }
announce() { :; }
end_port_check() { :; }
note_kubelet_folders() { :; }
erase_kubelet_folders() { :; }
