# shellcheck shell=sh disable=SC2154 # $root is from look.sh.
# Makes a data directory from a copy of etcd's database, and later puts it in place.
# It is made beside the data, so that it is on the same disk.
staging=$root/var/lib/etcd/.quorate-unfinished-restore

# stage_data TOKEN own|input TOOL ARGUMENT...
stage_data() {
  token=$1 source=$2 tool=$3
  shift 3
  # Each attempt has a folder of its own, as an earlier one may still be running.
  rm -rf "$staging" "$staging".*
  mkdir -p "$root/var/lib/etcd"
  work=$(mktemp -d "$staging.XXXXXX")
  # shellcheck disable=SC2034 # change.sh removes it.
  temporary=$work
  exec 8<"$work"
  flock 8
  unlock
  if [ "$source" = own ]; then
    copy=$root/var/lib/etcd/member/snap/db
    set -- "$@" --skip-hash-check
  else
    copy=$work/snapshot.db
    cat >"$copy"
  fi
  if ! said=$("$tool" snapshot restore "$copy" --data-dir "$work/data" "$@" 2>&1 </dev/null); then
    printf '%s\n' "$said" | tail -n 2 >&2
    exit 1
  fi
  rm -f "$work/snapshot.db"
  flush "$work/data/member/snap/db"
  put "$work/token" "$token" && commit
  relock
  mv -T "$work" "$staging"
  flush "$root/var/lib/etcd"
}

# swap_data TOKEN MARKER. The marker comes before the data, so that the data is never without its own.
swap_data() {
  if [ -d "$staging/data/member" ] && [ "$(cat "$staging/token" 2>/dev/null)" = "$1" ]; then
    if [ -d "$root/var/lib/etcd/member" ]; then
      aside=$root/var/lib/quorate/set-aside/$(date -u +%Y%m%dT%H%M%SZ)/etcd
      mkdir -p "$aside"
      cp "$root/var/lib/etcd/quorate-member.json" "$aside"
      mv "$root/var/lib/etcd/member" "$aside"
      sync -f "$aside"
    fi
    put "$root/var/lib/etcd/quorate-member.json" "$2" && commit
    mv "$staging/data/member" "$root/var/lib/etcd/member"
    flush "$root/var/lib/etcd"
    rm -rf "$staging"
  fi
  if [ ! -d "$root/var/lib/etcd/member" ] || [ "$(cat "$root/var/lib/etcd/quorate-member.json")" != "$2" ]; then
    echo "the data that was staged for this restore is missing" >&2 && exit 1
  fi
}
