# shellcheck shell=sh disable=SC2154 # $root is from look.sh, and $rolling from roll.sh.
# Puts the spec's files in place. Those functions that a reset needs too are in change.sh.

# record_file PATH FINGERPRINT KIND RESTARTS. `placed_files` in look.sh reads it.
record_file() { put "$(notes_on "$1")/record" "$*" && commit; }

refuse_folder() { [ ! -d "$root$1" ] || { echo "$1 is a folder. Give the file another path" >&2 && exit 1; }; }

# keep_file SERVICE PATH: a rollback of the service puts the file back, and until then the service counts as unfinished.
keep_file() {
  refuse_folder "$2"
  mkdir -p "$rolling/$1"
  for kept_path in "$root$2" "$(notes_on "$2")"; do
    absent=$rolling/$1/new$(printf %s "${kept_path#"$root"}" | tr / %)
    [ ! -e "$absent" ] || continue
    if is_there "$kept_path"; then keep "$1" "$kept_path"; else : >"$absent"; fi
  done
  sync -f "$rolling/$1"
}

# Adds checksums, one on each line. A rollback leaves them, as a log may have quoted the file by then.
note_secret_words() {
  : >>"$secret_words"
  sums=$(printf '%s\n' "$1" | awk 'NF && !seen[$0]++ && ++count <= 200000' - "$secret_words")
  put "$secret_words" "$sums" && commit
}

# write_file PATH MODE BASE64 KIND RESTARTS. Its record says that it is pending until `record_file` is called again.
write_file() {
  file=$root$1 notes=$(notes_on "$1")
  refuse_folder "$1"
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

forget_file() { rm -rf "$(notes_on "$1")"; }

# put_files_back UNIT...: restores the files that were kept for other units than Quorate's, and restarts those that ran.
put_files_back() {
  [ -d "$rolling/files" ] || return 0
  remove_new files
  for copy in "$rolling/files"/%*; do
    is_there "$copy" || continue
    place "$copy"
    rm -rf "$path"
    mkdir -p "${path%/*}"
    cp -a "$copy" "$path"
  done
  systemctl daemon-reload
  for unit in "$@"; do
    [ -e "$rolling/files/ran-$unit" ] || continue
    systemctl reset-failed "$unit" || true
    systemctl restart "$unit" || true
  done
  rm -rf "$rolling/files"
}

# A simple service counts as started before it has read anything, and containerd runs on without CRI.
stays_up() {
  sleep 2
  systemctl --quiet is-active "$1" && { [ "${1%.service}" != containerd ] || [ ! -f /var/lib/quorate/joined ] || cri_works; }
}

# restart_others UNIT...: restarts those that run, and goes back if one fails.
restart_others() {
  for unit in "$@"; do
    if systemctl --quiet is-active "$unit"; then : >"$rolling/files/ran-$unit"; fi
  done
  systemctl daemon-reload
  for failing in "$@"; do
    [ -e "$rolling/files/ran-$failing" ] || continue
    if systemctl restart "$failing" 2>/dev/null && stays_up "$failing"; then continue; fi
    said=$(last_entries 3 -u "$failing" || true)
    put_files_back "$@"
    printf '%s did not start with the new files, so the old ones are back. Its log ended with: %s\n' "$failing" "$said" >&2
    exit 1
  done
}

settle_files() { rm -rf "$rolling/files"; }
