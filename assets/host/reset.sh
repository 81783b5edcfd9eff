# shellcheck shell=sh disable=SC2154 # $root is from look.sh, and $originals from change.sh.
# Takes a host out of its cluster, and leaves it as it was found. Whatever is not marked as that cluster's is left alone.
# Operators also run it by hand, with only look.sh and change.sh before it.

noted() { cat "$originals/$1" 2>/dev/null || true; }

mounted_under() { awk -v under="$1/" 'index($2, under) == 1 { print $2 }' /proc/mounts | sort -r; }

# A volume that is still mounted there would lose its data with the folder.
empty_folder() {
  [ -d "$1" ] || return 0
  folder=$(readlink -f "$1")
  # Lazily, since its server may have been a pod of this cluster.
  mounted_under "$folder" | while read -r mount; do umount -lc "$(printf %b "$mount")" || true; done
  [ -z "$(mounted_under "$folder")" ] || { echo "these cannot be unmounted: $(mounted_under "$folder")" >&2 && exit 1; }
  find "$folder" -xdev -mindepth 1 -delete
}

remove_pods() {
  has ctr || return 0
  # Containers outlive it.
  systemctl start containerd
  tasks=$(ctr -n k8s.io tasks ls -q)
  for task in $tasks; do ctr -n k8s.io tasks delete --force "$task" >/dev/null 2>&1 || true; done
  containers=$(ctr -n k8s.io containers ls -q)
  for container in $containers; do ctr -n k8s.io containers delete "$container"; done
  # From 1.7, containerd keeps pods apart from their containers.
  for pod in $(ctr -n k8s.io sandboxes list 2>/dev/null | awk 'NR > 1 { print $1 }'); do
    ctr -n k8s.io sandboxes remove --force "$pod" >/dev/null 2>&1 || true
  done
  # A pod's shim waits for CRI to end it. Those of k3s have another socket, and those of kind another PID namespace.
  grep -lsaP 'containerd-shim[^\x00]*\x00-namespace\x00k8s\.io\x00.*-address\x00/run/containerd/' /proc/[0-9]*/cmdline | cut -d / -f 3 |
    while read -r shim; do
      if [ "$(readlink "/proc/$shim/ns/pid")" = "$(readlink /proc/1/ns/pid)" ]; then kill -KILL "$shim" 2>/dev/null || true; fi
    done
  for namespace in /run/netns/cni-*; do
    if [ -e "$namespace" ]; then ip netns delete "${namespace##*/}"; fi
  done
  empty_folder /run/containerd/io.containerd.grpc.v1.cri
  empty_folder /var/lib/containerd/io.containerd.grpc.v1.cri
  systemctl stop kubepods.slice 2>/dev/null || true
  find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete 2>/dev/null || true
  empty_folder /var/log/pods
  if [ -d /var/log/containers ]; then find /var/log/containers/ -maxdepth 1 -lname '/var/log/pods/*' -delete; fi
}

# The rules and chains of kube-proxy, the kubelet, the pod network and its host ports, in one step for each table.
remove_rules() {
  rules=$("$1" -w -t "$2" -S 2>/dev/null) || return 0
  # Podman's host ports share these chains.
  ours='KUBE-|--comment quorate |name: ..quorate..'
  printf '%s\n' "$rules" | grep 'dnat name:' | grep -qvE "$ours" || ours="$ours|CNI-HOSTPORT-|CNI-DN-"
  printf '%s\n' "$rules" | awk -v table="$2" -v ours="$ours" 'BEGIN { print "*" table }
    $1 == "-N" && $2 ~ ours { chains[$2]; print "-F", $2 }
    $1 == "-A" && !($2 in chains) && $0 ~ ours { sub(/^-A/, "-D"); print }
    END { for (chain in chains) print "-X", chain; print "COMMIT" }' | "$1-restore" -w --noflush || true
}

remove_network() {
  for proxy in /opt/quorate/bin/*/kube-proxy; do
    forget_proxy_rules "$proxy"
  done
  for tables in iptables ip6tables; do
    for table in nat filter mangle; do remove_rules $tables $table; done
  done
  ip route flush proto 113 2>/dev/null || true
  ip -6 route flush proto 113 2>/dev/null || true
  ip link delete quorate0 2>/dev/null || true
  rm -rf /etc/cni/net.d/10-quorate.conflist /var/lib/cni/networks/quorate /var/lib/cni/results/quorate-* /var/lib/cni/results/cni-loopback-*
}

# Deleting a file leaves its blocks as they are, so it is overwritten first, where the disk has room for that.
# One with a second name may be someone else's too.
erase_contents() {
  [ -d "$1" ] || return 0
  find "$1/" -xdev -type f -links 1 -exec shred -fn 1 {} + || true
  find "$1/" -xdev -mindepth 1 -delete
}

# Earlier releases set a copy of /etc/kubernetes aside with the data.
erase_keys() {
  erase_contents "$root/etc/kubernetes"
  for copy in "$root/var/lib/quorate/set-aside/"*/kubernetes; do
    if [ -d "$copy" ] && [ ! -L "$copy" ]; then erase_contents "$copy"; fi
    rm -rf "$copy"
  done
}

# note_kubelet_folders RECORD. Its flags may move them, and its record goes before they can be emptied.
note_kubelet_folders() {
  moved=$(grep -soE '"--(root|cert)-dir=/[^"]+"' "$1" | tr -d '"')
  [ -z "$moved" ] || note_once kubelet-folders "$moved"
}

# The host's owner chose these folders and may keep other things there, so only the kubelet's secrets go.
erase_kubelet_folders() {
  printf '%s\n' "$(noted kubelet-folders)" | while IFS='=' read -r flag chosen; do
    [ -d "$chosen" ] || continue
    case $flag in
      --root-dir) empty_folder "$chosen/pods" ;;
      --cert-dir)
        set -- "$chosen/" -maxdepth 1 '(' -name 'kubelet*.pem' -o -name kubelet.key -o -name kubelet.crt ')'
        find "$@" -type f -links 1 -exec shred -fn 1 {} + || true
        find "$@" ! -type d -delete
        ;;
    esac
  done
  rm -f "$originals/kubelet-folders"
}

# The key to the Secrets in it is in the management API. The marker moves last.
set_data_aside() {
  [ -f "$root/var/lib/etcd/quorate-member.json" ] || return 0
  marker=$(cat "$root/var/lib/etcd/quorate-member.json")
  case $marker in *"\"$1\""*) ;; *) return 0 ;; esac
  aside=$root/var/lib/quorate/set-aside/$(date -u +%Y%m%dT%H%M%SZ)
  mkdir -p "$aside/etcd"
  if holds_files "$root/var/log/kubernetes"; then
    mkdir -p "$aside/logs"
    find "$root/var/log/kubernetes/" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv -t "$aside/logs" {} +
  fi
  find "$root/var/lib/etcd/" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name quorate-member.json \
    -exec mv -t "$aside/etcd" {} +
  sync -f "$root/var/lib/etcd" "$aside"
  mv "$root/var/lib/etcd/quorate-member.json" "$aside/etcd"
}

remove_images() {
  [ -f "$originals/images" ] || return 0
  ctr -n k8s.io images ls -q | grep -vxFf "$originals/images" | xargs -r ctr -n k8s.io images rm --sync >/dev/null 2>&1 || true
}

# A containerd that Quorate brought goes, unless something else has come to use it.
retire_runtime() {
  rm -f /etc/systemd/system/containerd.service.d/quorate.conf
  [ "$(noted containerd)" = missing ] || return 0
  has containerd || return 0
  # One that does not say who uses it may be in use.
  namespaces=$(systemctl start containerd && ctr namespaces ls -q) || namespaces=unknown
  if has dockerd || printf '%s\n' "$namespaces" | grep -qvxE '(k8s\.io)?'; then
    grep -lsE '^/(usr/local|etc/containerd)/' "$originals"/files/*/path | while read -r path; do rm -rf "${path%/path}"; done
    rm -f "$originals/packages" "$originals/containerd"
    return 0
  fi
  systemctl --quiet disable --now containerd 2>/dev/null || true
  empty_folder /run/containerd
  [ -f "$originals/containerd-data" ] || empty_folder /var/lib/containerd
}

resume_runtime() {
  case $(noted containerd) in
    missing) ;;
    *inactive | *failed) systemctl stop containerd 2>/dev/null || true ;;
    *) systemctl try-restart containerd 2>/dev/null || true ;;
  esac
  case $(noted containerd) in disabled*) systemctl --quiet disable containerd ;; esac
}

# A file that the host's owner has changed since is theirs, and stays as it is.
restore_files() {
  for note in "$originals"/files/*; do
    [ -d "$note" ] || continue
    path=$(cat "$note/path")
    if [ ! -f "$note/written" ] || [ "$(cat "$note/written")" = "$(fingerprint "$path")" ]; then
      if [ -e "$note/file" ] || [ -L "$note/file" ]; then
        mkdir -p "${path%/*}"
        cp -a --remove-destination "$note/file" "$path"
        relabel "$path"
      else
        rm -f "$path"
        case $path in */hosts.toml) rmdir "${path%/*}" 2>/dev/null || true ;; esac
      fi
    fi
    rm -rf "$note"
  done
  hash -r
  # Where nothing was noted, the links to the distribution's plugins are the only files to take back.
  if [ ! -f "$originals/absent-folders" ] && [ -d /opt/cni/bin ]; then find /opt/cni/bin -type l -lname '/usr/lib*/cni/*' -delete; fi
}

close_firewall() {
  case $(noted firewall) in
    firewalld)
      command='firewall-cmd --permanent'
      systemctl --quiet is-active firewalld || command='firewall-offline-cmd'
      grep -ls '<service name="quorate"' /etc/firewalld/zones/*.xml | while read -r file; do
        case $command in *offline*) remove=--remove-service-from-zone ;; *) remove=--remove-service ;; esac
        $command --zone="$(basename "$file" .xml)" $remove=quorate >/dev/null
      done
      rm -f /etc/firewalld/services/quorate.xml /etc/firewalld/policies/quorate-to-pods.xml /etc/firewalld/zones/quorate-pods.xml
      if systemctl --quiet is-active firewalld; then reload_firewalld; fi
      ;;
    ufw)
      ufw delete allow Quorate >/dev/null 2>&1 || true
      ufw show added | sed -nE "s/^ufw (route )?(allow .*) comment 'Quorate'$/\1delete \2/p" | while read -r rule; do
        # shellcheck disable=SC2086 # A rule is words.
        ufw $rule </dev/null >/dev/null
      done
      sed -i '/^# Begin Quorate$/,/^# End Quorate$/d' /etc/ufw/before.rules /etc/ufw/before6.rules 2>/dev/null || true
      rm -f /etc/ufw/applications.d/quorate
      ufw reload >/dev/null 2>&1 || true
      ;;
  esac
  rm -f "$originals/firewall" /var/lib/quorate/firewall
}

restore_kernel() {
  rm -f /etc/sysctl.d/90-quorate.conf /etc/modules-load.d/quorate.conf
  # The kubelet writes this, so that a shutdown waits for its pods.
  if [ -f /etc/systemd/logind.conf.d/99-kubelet.conf ]; then
    rm /etc/systemd/logind.conf.d/99-kubelet.conf
    systemctl kill --kill-who=main -s HUP systemd-logind 2>/dev/null || true
  fi
  # Docker turns these on only as it starts, and would lose its network.
  if ! systemctl --quiet is-active docker; then
    for setting in $(noted sysctls); do
      if [ -f "/proc/sys/${setting%=*}" ]; then echo "${setting#*=}" >"/proc/sys/${setting%=*}"; fi
    done
    # `modprobe -r` would unload the bridge module too, and every bridge of the host goes with that.
    if [ -f "$originals/br_netfilter" ]; then rmmod br_netfilter 2>/dev/null || true; fi
  fi
  # shellcheck disable=SC2046 # The note holds words.
  if [ -n "$(noted selinux)" ] && has_selinux; then setsebool -P $(noted selinux); fi
  [ -f /var/lib/quorate/masked-swap ] || return 0
  systemctl --quiet unmask swap.target
  swapon -a 2>/dev/null || true
  while read -r device || [ -n "$device" ]; do swapon "$(printf %b "$device")" 2>/dev/null || true; done </var/lib/quorate/masked-swap
  rm /var/lib/quorate/masked-swap
}

# Only those that Quorate installed. One that something else has come to need stays, as does a balancer in use.
remove_packages() {
  set --
  for package in $(noted packages); do
    case $package in haproxy | keepalived) if systemctl --quiet is-enabled "$package" 2>/dev/null; then continue; fi ;; esac
    set -- "$@" "$package"
  done
  [ $# -gt 0 ] || return 0
  if has dnf; then
    for package in "$@"; do
      shift
      if rpm -e --test "$package" >/dev/null 2>&1; then set -- "$@" "$package"; fi
    done
    [ $# -eq 0 ] || dnf -q -y --disablerepo='*' remove "$@" </dev/null >/dev/null 2>&1 || true
  else
    export DEBIAN_FRONTEND=noninteractive
    dpkg --remove "$@" </dev/null >/dev/null 2>&1 || true
    printf '%s\n' "$@" | grep -vxF "$(noted configured-packages)" | xargs -r dpkg --purge >/dev/null 2>&1 || true
  fi
}

leave_as_found() {
  if [ -f /var/lib/quorate/runtime ]; then remove_images; fi
  # Its pods are gone, and a second try may find no containerd to ask.
  rm -rf /var/lib/quorate/runtime /var/lib/quorate/runtime-undo /var/lib/quorate/images /etc/quorate /opt/quorate
  retire_runtime
  restore_files
  close_firewall
  restore_kernel
  remove_packages
  for folder in $(noted absent-folders); do
    # The balancers make these, and their packages leave them behind.
    case $folder in
      /var/lib/haproxy) has haproxy || rm -f "$folder/dev/log" ;;
      /etc/iproute2/rt_addrprotos.d) rm -f "$folder/keepalived.conf" ;;
    esac
    if [ -d "$folder" ]; then find "$folder" -xdev -depth -type d -empty -delete 2>/dev/null || true; fi
  done
  systemctl daemon-reload
  resume_runtime
  rm -rf "$originals" /var/lib/quorate/installing /var/lib/quorate/packages.lock /var/lib/quorate/owner
}

is_claimed_by() {
  [ -f /var/lib/quorate/owner ] || return 1
  owner=$(cat /var/lib/quorate/owner) || exit 1
  [ "$owner" = "$1" ]
}

# A file from a Secret is overwritten first, as the keys are.
withdraw_files() {
  for record in "$root/var/lib/quorate/files/"*/record; do
    [ -f "$record" ] || continue
    read -r placed _ kind _ <"$record" || true
    if [ "$kind" = secret ]; then find "$root$placed" -maxdepth 0 -type f -links 1 -exec shred -fn 1 {} + 2>/dev/null || true; fi
    withdraw_file "$placed"
  done
  rm -rf "$root/var/lib/quorate/files"
}

# The time is a link's target, so that a full disk can still be reset.
hide_older_logs() { ln -sfn "$(($(date +%s) + 1))" /var/lib/quorate/logs-since; }

# Guesses at a weak password could be tried against its checksum.
erase_secret_words() {
  [ -f "$secret_words" ] || return 0
  hide_older_logs
  shred -fn 1 "$secret_words" 2>/dev/null || true
  rm "$secret_words"
}

reset() {
  is_claimed_by "$1" || return 0
  owner=$1 stays=$2
  shift 2
  end_port_check
  note_kubelet_folders "$root/etc/quorate/services/quorate-kubelet.service"
  remove_services "$@"
  if [ -f "$root/var/lib/quorate/runtime" ]; then
    remove_pods
    erase_contents "$root/var/lib/kubelet/pki"
    empty_folder "$root/var/lib/kubelet"
    remove_network
  fi
  erase_kubelet_folders
  withdraw_files
  erase_keys
  rm -rf "$root/var/lib/etcd/.quorate-unfinished-restore"*
  set_data_aside "$owner"
  erase_secret_words
  rm -f "$root/var/lib/quorate/joined" "$root/run/quorate-rolling"
  systemctl daemon-reload
  systemctl reset-failed 'quorate-*'
  if [ "$stays" = no ]; then
    leave_as_found
  elif [ -f "$root/var/lib/quorate/runtime" ]; then
    systemctl try-restart containerd
  fi
  sync -f "$root/etc" "$root/var/lib/quorate"
}
