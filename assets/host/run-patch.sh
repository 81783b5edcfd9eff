# shellcheck shell=sh
# run-patch.sh FOLDER RUN: runs the script in that folder, and records how it ended.
set -eu
folder=$1

record() {
  echo "$2" >"$folder/new"
  sync -d "$folder/new"
  mv -f "$folder/new" "$folder/$1"
  sync -d "$folder"
}

# Whether a process of the host's own still runs a program or a library that an update has replaced.
runs_old_code() {
  grep -lsE ' r-xp .* /(usr|lib|lib64|bin|sbin)/.* \(deleted\)$' /proc/[0-9]*/maps | cut -d / -f 3 | while read -r process; do
    if [ "$(readlink "/proc/$process/ns/pid")" = "$(readlink /proc/1/ns/pid)" ]; then echo "$process"; fi
  done | grep -q .
}

rm -f "$folder/status"
(umask 077 && : >"$folder/output")
record run "$2"
# needrestart would restart the host's services behind the plan's back.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 HOME=/root
status=0
"$folder/script" </dev/null >"$folder/output" 2>&1 || status=$?
if runs_old_code; then touch /run/reboot-required; fi
# What the script wrote must be on the disk before the record says so.
sync
record status $status
