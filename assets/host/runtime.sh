# shellcheck shell=sh disable=SC2154 # $received and $originals are from change.sh.
# Installs and configures containerd. Pods and Docker's containers outlive its restarts.

uploads=/opt/quorate/runtime
# Links to the files as they were before this change, until containerd is known to work with the new ones.
undo=/var/lib/quorate/runtime-undo

# The images that are there before Quorate's first belong to the host's owner.
note_images() {
  [ -f "$originals/images" ] || note_once images "$(ctr -n k8s.io images ls -q)"
}

load_image() {
  receive "$1"
  systemctl start containerd
  note_images
  ctr -n k8s.io images import "$received" >/dev/null
  put "/var/lib/quorate/images/$1" '' && commit
}

receive_runtime() {
  receive "$1"
  mkdir -p $uploads
  mv -f "$received" "$uploads/$1"
}

cri_works() {
  ctr --timeout 5s plugins ls 2>/dev/null | awk '$1 == "io.containerd.grpc.v1" && $2 == "cri" && $NF == "ok" { found = 1 } END { exit !found }'
}

# A reason that CRI gives comes before the rest, as other plugins fail to load on any host.
runtime_complaint() {
  unit_log containerd.service 200 | grep -E '^containerd: |level=fatal|failed to load plugin.*cri' | tail -n 2 | head -n 1 | shorten 500
}

# move_in NEW PATH
move_in() {
  mkdir -p $undo
  step=$undo/$(printf %s "$2" | sha256sum | cut -c -32)
  if [ ! -f "$step.path" ]; then
    if [ -e "$2" ]; then cp -a "$2" "$step"; fi
    printf %s "$2" >"$step.path"
  fi
  replacing "$2" copy_over "$1" "$2"
}

copy_over() {
  cp -a "$1" "${2%/*}/.quorate-unfinished"
  flush "${2%/*}/.quorate-unfinished"
  mv -f "${2%/*}/.quorate-unfinished" "$2"
  flush "${2%/*}"
  relabel "$2"
}

# write_in PATH TEXT, with the owner and the mode that the file has.
write_in() {
  if [ -f "$1" ] && printf %s "$2" | cmp -s - "$1"; then return 0; fi
  text=/var/lib/quorate/runtime-text
  rm -f $text
  if [ -f "$1" ]; then cp -a "$1" $text; else install -m 644 /dev/null $text; fi
  printf %s "$2" >$text
  move_in $text "$1"
  rm $text
}

# restart_runtime CHECK...: puts the old files back if containerd does not pass the check.
restart_runtime() {
  systemctl daemon-reload
  systemctl --quiet --no-reload enable containerd
  systemctl reset-failed containerd 2>/dev/null || true
  if systemctl restart containerd 2>/dev/null && "$@"; then
    rm -rf $undo
    return 0
  fi
  complaint=$(runtime_complaint)
  for step in "$undo"/*.path; do
    [ -f "$step" ] || continue
    path=$(cat "$step")
    if [ -e "${step%.path}" ]; then replacing "$path" copy_over "${step%.path}" "$path"; else replacing "$path" rm -f "$path"; fi
  done
  rm -rf $undo
  systemctl daemon-reload
  systemctl restart containerd 2>/dev/null || true
  echo "containerd does not work with its new files, so it was rolled back to the old ones: ${complaint:-$fault}" >&2
  exit 1
}

# An upload is removed once it is installed, so a second try that finds none has nothing left to do.
is_installed() { [ ! -e "$uploads/$1" ]; }

# Every file of an archive's folder that is not in place yet.
install_cni_plugins() {
  if is_installed "$1"; then return 0; fi
  work=$(mktemp -d "$uploads/work.XXXXXX")
  tar --no-same-owner -xzf "$uploads/$1" -C "$work"
  for plugin in "$work"/*; do
    if [ ! -x "$plugin" ] || [ -e "/opt/cni/bin/${plugin##*/}" ]; then continue; fi
    chmod 755 "$plugin"
    replacing "/opt/cni/bin/${plugin##*/}" mv -f "$plugin" /opt/cni/bin/
  done
  sync -f /opt/cni/bin
  relabel /opt/cni/bin
  rm -rf "$work" "${uploads:?}/$1"
}

runs_installed_build() {
  fault="its unit starts a binary other than /usr/local/bin/containerd"
  [ "$(readlink "/proc/$(systemctl show --value -p MainPID containerd)/exe")" = /usr/local/bin/containerd ] || return 1
  fault="its CRI plugin does not load"
  [ "$had_cri" = no ] || cri_works
}

# install_containerd ARCHIVE RUNC UNIT, the first two by their checksums.
install_containerd() {
  if is_installed "$1"; then return 0; fi
  work=$(mktemp -d "$uploads/work.XXXXXX")
  tar --no-same-owner -xzf "$uploads/$1" -C "$work" bin/containerd bin/ctr bin/containerd-shim-runc-v2
  cp "$uploads/$2" "$work/bin/runc"
  chmod 755 "$work"/bin/*
  "$work/bin/containerd" --version >/dev/null
  "$work/bin/runc" --version >/dev/null
  had_cri=no
  if has ctr && cri_works; then had_cri=yes; fi
  write_in /usr/local/lib/systemd/system/containerd.service "$3"
  # containerd itself is last, since its version is what says that this was done.
  for name in runc containerd-shim-runc-v2 ctr containerd; do move_in "$work/bin/$name" /usr/local/bin/$name; done
  hash -r
  rm -rf "$work"
  restart_runtime runs_installed_build
  rm -f "$uploads/$1" "$uploads/$2"
}

# edit_runtime_file PATH CHECKSUM TEXT. The checksum is of the text that the edit was made from.
edit_runtime_file() {
  sum=$({ [ ! -f "$1" ] || cat "$1"; } | sha256sum)
  if [ "${sum%% *}" != "$2" ] && ! printf %s "$3" | cmp -s - "$1"; then
    echo "$1 was changed by someone else just now" >&2 && exit 1
  fi
  write_in "$1" "$3"
}

# set_mirror FOLDER TEXT. A registry that the host's owner has settings for keeps those.
set_mirror() {
  for registry in _default docker.io registry.k8s.io; do
    hosts=$1/$registry/hosts.toml
    if [ -f "$hosts" ] && ! grep -q '^# Written by Quorate' "$hosts"; then continue; fi
    if [ -n "$2" ]; then
      replacing "$hosts" put_now "$hosts" "$2"
    elif [ -f "$hosts" ]; then
      replacing "$hosts" rm "$hosts"
    fi
  done
}

put_now() { put "$1" "$2" && commit; }

# Add-ons put their plugins in /opt/cni/bin, so that is where containerd looks, and the host's own are linked there.
link_cni_plugins() {
  for folder in "$@" "$(cni_plugins)"; do
    [ -d "$folder" ] || continue
    for plugin in "$folder"/*; do
      link=/opt/cni/bin/${plugin##*/}
      if [ -x "$plugin" ] && [ ! -e "$link" ]; then replacing "$link" ln -sf "$plugin" "$link"; fi
    done
  done
}

# finish_runtime DROP-IN SETTINGS. The second is the digest that says what the host was given.
finish_runtime() {
  write_in /etc/systemd/system/containerd.service.d/quorate.conf "$1"
  fault="its CRI plugin does not load"
  if [ -d $undo ] || ! cri_works; then restart_runtime cri_works; fi
  systemctl --quiet --no-reload enable containerd
  note_images
  rm -rf /etc/quorate/containerd-config /etc/quorate/registries /run/quorate/containerd.toml
  put /var/lib/quorate/runtime "$2" && commit
}
