# Makes a data directory from a copy of etcd's database, and later puts it in place.
# It is made beside the data, so that it is on the same disk.
staging=/var/lib/etcd/.quorate-unfinished-restore

# stage_data TOKEN own|input TOOL ARGUMENT...
stage_data() {
  unlock
  token=$1 source=$2 tool=$3
  shift 3
  rm -rf "$staging"
  mkdir -p "$staging"
  if [ "$source" = own ]; then
    copy=/var/lib/etcd/member/snap/db
    set -- "$@" --skip-hash-check
  else
    copy=$staging/snapshot.db
    cat >"$copy"
  fi
  if ! said=$("$tool" snapshot restore "$copy" --data-dir "$staging/data" "$@" 2>&1 </dev/null); then
    rm -rf "$staging"
    printf '%s\n' "$said" | tail -n 2 >&2
    exit 1
  fi
  rm -f "$staging/snapshot.db"
  sync "$staging/data/member/snap/db"
  put "$staging/token" "$token" && commit
}

# swap_data TOKEN MARKER. The marker comes before the data, so that the data is never without its own.
swap_data() {
  if [ -d "$staging/data/member" ] && [ "$(cat "$staging/token" 2>/dev/null)" = "$1" ]; then
    if [ -d /var/lib/etcd/member ]; then
      aside=/var/lib/quorate/set-aside/$(date -u +%Y%m%dT%H%M%SZ)/etcd
      mkdir -p "$aside"
      cp /var/lib/etcd/quorate-member.json "$aside"
      mv /var/lib/etcd/member "$aside"
      sync -f "$aside"
    fi
    put /var/lib/etcd/quorate-member.json "$2" && commit
    mv "$staging/data/member" /var/lib/etcd/member
    sync /var/lib/etcd
    rm -rf "$staging"
  fi
  [ -d /var/lib/etcd/member ] && [ "$(cat /var/lib/etcd/quorate-member.json)" = "$2" ] ||
    { echo "the data that was made for this restore is gone" >&2 && exit 1; }
}
