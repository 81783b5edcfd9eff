# shellcheck shell=sh disable=SC2154 # $root is from look.sh, and $rolling from roll.sh.
# Puts the spec's files in place. Each has a folder here with its record, and with the file that was there before it.

notes_on() { echo "$root/var/lib/quorate/files/$(printf %s "$1" | sha256sum | cut -c -32)"; }

# record_file PATH FINGERPRINT KIND RESTARTS. `placed_files` in look.sh reads it.
record_file() { put "$(notes_on "$1")/record" "$*" && commit; }

# keep_file SERVICE PATH: a rollback of the service puts the file back, and until then the service counts as unfinished.
keep_file() {
  mkdir -p "$rolling/$1"
  for kept_path in "$root$2" "$(notes_on "$2")"; do
    absent=$rolling/$1/new$(printf %s "${kept_path#"$root"}" | tr / %)
    [ ! -e "$absent" ] || continue
    if is_there "$kept_path"; then keep "$1" "$kept_path"; else : >"$absent"; fi
  done
  sync -f "$rolling/$1"
}

# write_file PATH MODE BASE64 KIND RESTARTS. Its record says that it is pending until its units have restarted.
write_file() {
  file=$root$1 notes=$(notes_on "$1")
  [ ! -d "$file" ] || { echo "$1 is a folder. Give the file another path" >&2 && exit 1; }
  if [ ! -f "$notes/record" ]; then
    rm -rf "$notes"
    mkdir -p "$notes"
    if is_there "$file"; then cp -a "$file" "$notes/before"; fi
    existing=${file%/*}
    while [ ! -d "$existing/" ]; do existing=${existing%/*}; done
    printf %s "$existing" >"$notes/folder"
    sync -f "$notes"
  fi
  record_file "$1" pending "$4" "$5"
  (umask 022 && mkdir -p "${file%/*}")
  put "$file" ''
  printf %s "$3" | base64 -d >"${file%/*}/.quorate-unfinished-${file##*/}"
  chmod "$2" "${file%/*}/.quorate-unfinished-${file##*/}"
  commit
}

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

forget_file() { rm -rf "$(notes_on "$1")"; }

# For a reset. A file from a Secret is overwritten first, as the keys are.
withdraw_files() {
  for record in "$root/var/lib/quorate/files/"*/record; do
    [ -f "$record" ] || continue
    read -r placed _ kind _ <"$record" || true
    if [ "$kind" = secret ]; then find "$root$placed" -maxdepth 0 -type f -links 1 -exec shred -fn 1 {} + 2>/dev/null || true; fi
    withdraw_file "$placed"
  done
  rm -rf "$root/var/lib/quorate/files"
}

# Restarts those of these units that run. If one fails, the files that were kept under `files` go back.
restart_others() {
  running=
  for unit in "$@"; do
    if systemctl --quiet is-active "$unit"; then running="$running $unit"; fi
  done
  systemctl daemon-reload
  for unit in $running; do
    # A simple service counts as started before it has read anything.
    if systemctl restart "$unit" 2>/dev/null && sleep 2 && systemctl --quiet is-active "$unit"; then continue; fi
    said=$(journalctl -q -o cat -n 3 -u "$unit" || true)
    remove_new files
    for copy in "$rolling/files"/%*; do
      is_there "$copy" || continue
      place "$copy"
      rm -rf "$path"
      mkdir -p "${path%/*}"
      cp -a "$copy" "$path"
    done
    rm -rf "$rolling/files"
    systemctl daemon-reload
    systemctl reset-failed "$unit" || true
    # shellcheck disable=SC2086 # It holds names.
    systemctl restart $running || true
    printf '%s did not start with the new files, so the old ones are back. Its log ended with:\n%s\n' "$unit" "$said" >&2
    exit 1
  done
  rm -rf "$rolling/files"
}
