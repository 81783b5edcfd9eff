# shellcheck shell=sh disable=SC2154 # $root is from look.sh.
# Changes a running service so that it can be rolled back. A file is kept under its path, with % for each slash.

rolling=$root/etc/kubernetes/rolling

# What an earlier try kept stays, as that is what last worked.
keep() {
  kept=$rolling/$1
  shift
  mkdir -p "$kept"
  for path in "$@"; do
    copy=$kept/$(printf %s "${path#"$root"}" | tr / %)
    if [ -e "$path" ] && [ ! -e "$copy" ]; then
      rm -rf "$kept.new"
      cp -a "$path" "$kept.new"
      mv "$kept.new" "$copy"
    fi
  done
  sync -f "$kept"
}

# Tells may-hold.sh that this host's API server is stopped on purpose.
announce() {
  [ "$1" = quorate-kube-apiserver.service ] || return 0
  touch /run/quorate-rolling
  # Under SELinux, keepalived sees only its own files there.
  chcon -t keepalived_var_run_t /run/quorate-rolling 2>/dev/null || true
}

restart_service() {
  announce "$1"
  systemctl daemon-reload
  systemctl restart "$1"
}

# Sets $path to where a kept file belongs, and $ready to a name beside that.
place() {
  path=$root$(printf %s "${1##*/}" | tr % /)
  ready=${path%/*}/.quorate-kept-${path##*/}
}

# Removes the files that were not there when `keep_file` looked.
remove_new() {
  for absent in "$rolling/$1"/new%*; do
    [ -e "$absent" ] || continue
    place "${absent##*/new}"
    rm -rf "$path"
  done
}

put_back() {
  [ -d "$rolling/$1" ] || return 0
  # All is made ready before the stop, by links where it can be, as those need no room on a full disk.
  stops=no
  for absent in "$rolling/$1"/new%*; do
    if [ -e "$absent" ]; then stops=yes; fi
  done
  for copy in "$rolling/$1"/%*; do
    is_there "$copy" || continue
    place "$copy"
    rm -rf "$ready"
    [ -d "${path%/*}" ] || (umask 022 && mkdir -p "${path%/*}")
    # shellcheck disable=SC3013 # dash and bash both have it.
    if [ "$copy" -ef "$path" ] || cmp -s "$copy" "$path"; then continue; fi
    cp -al "$copy" "$ready" 2>/dev/null || { rm -rf "$ready" && cp -a "$copy" "$ready"; }
    stops=yes
  done
  announce "$2"
  if [ $stops = yes ]; then systemctl stop "$2"; fi
  remove_new "$1"
  for copy in "$rolling/$1"/%*; do
    place "$copy"
    is_there "$ready" || continue
    if [ -d "$copy" ]; then rm -rf "$path"; fi
    mv -fT "$ready" "$path"
    sync -f "${path%/*}"
  done
  systemctl daemon-reload
  systemctl start "$2"
  rm -rf "${rolling:?}/$1"
}

settle() {
  [ -d "$rolling/$1" ] || return 0
  mkdir -p "$root/etc/kubernetes/previous"
  rm -rf "$root/etc/kubernetes/previous/$1"
  mv "$rolling/$1" "$root/etc/kubernetes/previous/"
}
