# shellcheck shell=sh
# Patches, reboots and stops a host. It keeps a record of the first two, so that a resumed plan repeats neither.

# Not under /var, which a hardened host may mount with noexec.
patch=/opt/quorate/patch

is_patching() { systemctl --quiet is-active 'quorate-patch-*'; }

patch_state() {
  echo "boot-id $(cat /proc/sys/kernel/random/boot_id)"
  os_release
  package_managers
  # Before the rest, so that a patch which ends just now is not taken for one that was cut short.
  if is_patching; then echo patching; fi
  if needs_reboot; then echo reboot-required; fi
  for record in reboot run status; do
    if [ -f $patch/$record ]; then echo "$record $(cat $patch/$record)"; fi
  done
  # The first word is either the one added here, or part of one, which might be part of a secret.
  if [ -f $patch/output ]; then
    echo "output $({ printf 'start ' && tail -c 65536 $patch/output; } | tail -c 65536 | sed -E '1s/^[^ ]* ?//' | base64 -w 0)"
  fi
}

# start_patch OWNER RUN RUNNER SCRIPT. It runs in a unit of its own, because a package manager must outlive the engine.
start_patch() {
  [ "$(cat /var/lib/quorate/owner)" = "$1" ] || { echo "it is not marked as this cluster's" >&2 && exit 1; }
  if is_patching || [ "$(cat $patch/run 2>/dev/null)" = "$2" ]; then return 0; fi
  put $patch/runner "$3"
  put $patch/script "$4"
  commit
  chmod 700 $patch/script
  # A daemon that the script starts is not killed when the script ends. It keeps the unit's name in use.
  systemd-run --quiet --collect --unit="quorate-patch-$(date +%s)-$$" --property=KillMode=process /bin/sh $patch/runner $patch "$2"
}

reboot_once() {
  boot=$(cat /proc/sys/kernel/random/boot_id)
  case $(cat $patch/reboot 2>/dev/null) in "$1 $boot") ;; "$1 "*) return 0 ;; esac
  [ "$(systemctl is-system-running)" != stopping ] || return 0
  put $patch/reboot "$1 $boot" && commit
  # systemd would stop etcd at the same time, and the requests that are under way would hang.
  stop_service quorate-kube-apiserver.service
  systemctl reboot && return 0
  systemctl start quorate-kube-apiserver.service 2>/dev/null || true
  return 1
}

running_tasks() { ctr -n k8s.io tasks ls | awk '$3 == "RUNNING" { print $1 }'; }

# Containers outlive their kubelet. Each gets a minute to stop by itself.
stop_containers() {
  systemctl --quiet is-active containerd || return 0
  for signal in SIGTERM SIGKILL; do
    for task in $(running_tasks); do ctr -n k8s.io tasks kill --signal $signal "$task" 2>/dev/null || true; done
    for _ in $(seq 60); do
      [ -n "$(running_tasks)" ] || return 0
      sleep 1
    done
  done
  echo "these containers do not stop: $(running_tasks)" >&2
  return 1
}
