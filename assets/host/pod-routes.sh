# shellcheck shell=sh
# The default pod network: a bridge on each node, and a route to every other node's range.
# It follows the Node list, so nothing is done here when a worker comes or goes.
set -eu
kubectl=$1 node=$2 pods=$3
case $pods in
  *:*) tables=ip6tables ;;
  *) tables=iptables ;;
esac

rule() {
  table=$1
  shift
  $tables -w -t "$table" -C "$@" 2>/dev/null || $tables -w -t "$table" -A "$@"
}
rules() {
  rule nat POSTROUTING -s "$pods" ! -d "$pods" -m comment --comment quorate -j MASQUERADE
  rule filter FORWARD -s "$pods" -m comment --comment quorate -j ACCEPT
  rule filter FORWARD -d "$pods" -m comment --comment quorate -j ACCEPT
}
rules

# bridge RANGE ADDRESS. Pods' packets leave as they are, so they get the MTU of the node's own link.
bridge() {
  link=$(ip -o address show to "$2" | awk '{ print $2; exit }')
  [ -n "$link" ] || return 0
  mtu=$(cat "/sys/class/net/$link/mtu")
  config=/etc/cni/net.d/10-quorate.conflist
  if grep -qsF "\"$1\"" $config && grep -qsF "\"mtu\": $mtu," $config; then return 0; fi
  # A Node that registers anew gets another range, and the plugin starts no pod while the bridge has the old one's address.
  grep -qsF "\"$1\"" $config || ip address flush dev quorate0 scope global 2>/dev/null || true
  mkdir -p /etc/cni/net.d
  cat >$config.new <<END
{"cniVersion": "0.4.0", "name": "quorate", "plugins": [
  {"type": "bridge", "bridge": "quorate0", "isDefaultGateway": true, "hairpinMode": true, "mtu": $mtu,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "$1"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
  # From within the folder: containerd 1.6 does not notice a file that is moved in from outside.
  mv $config.new $config
}

# systemd-networkd removes routes that are not its own whenever it sets a link up, and a firewall that reloads removes rules.
routes=$(mktemp -d)
while sleep 10; do
  find "$routes" -type f -exec cat {} + | ip -force -batch - || true
  rules || true
done &

line='{.type},{.object.metadata.name},{.object.spec.podCIDR},{.object.status.addresses[?(@.type=="InternalIP")].address}{"\n"}'
# Each restart of an API server ends the watch. That is no fault, so it must not count as a restart of this service.
while "$kubectl" --kubeconfig /etc/kubernetes/kube-proxy.conf --cache-dir /tmp/kubectl \
  get nodes --watch --output-watch-events -o "jsonpath=$line"; do
  sleep 1
  rm -f "$routes"/*
done |
  while IFS=, read -r event name range address; do
    # A node writes its own status, so nothing in it is trusted.
    address=${address%% *}
    case $name in '' | *[!a-z0-9.-]*) continue ;; esac
    case $range,$address in ,* | *[!0-9a-f.:/,]*) continue ;; esac
    if [ "$name" = "$node" ]; then
      [ -z "$address" ] || bridge "$range" "$address"
    elif [ "$event" = DELETED ]; then
      rm -f "$routes/$name"
      ip route del "$range" proto 113 || true
    elif [ -n "$address" ]; then
      echo "route replace $range via $address proto 113" >"$routes/$name"
      ip -batch "$routes/$name" || true
    fi
  done
