# shellcheck shell=sh
# Shows that hosts reach each other, before there is any service to reach.

# begin_port_check SECONDS SOCKET...: listens until `end_port_check`, a service's start, or the time is up.
begin_port_check() {
  end_port_check
  seconds=$1
  shift
  for socket in "$@"; do
    shift
    set -- "$@" -l "$socket"
  done
  # The kernel completes each handshake, so nothing need accept a connection.
  systemd-run --quiet --collect --unit quorate-port-check -p "RuntimeMaxSec=$seconds" systemd-socket-activate "$@" sleep infinity
  systemctl show --value -p MainPID quorate-port-check >/run/quorate-port-check
}

# connect SECONDS ADDRESS PORT
connect() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  timeout "$1" bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$2" "$3" 2>/dev/null
}

# try_ports SECONDS ADDRESS PORT...
try_ports() {
  seconds=$1 address=$2
  shift 2
  has bash || { echo "bash is needed to check ports, and is not installed" >&2 && exit 1; }
  for port in "$@"; do
    if connect "$seconds" "$address" "$port"; then echo "open $port"; fi &
  done
  wait
}

# Any machine that has the address answers ARP or neighbour discovery for it, whatever its firewall drops.
who_has() {
  ip neighbour flush to "$1" 2>/dev/null || true
  connect 1 "$1" "$2" || true
  ip neighbour show to "$1" | sed -n 's/.* lladdr \([0-9a-f:]*\).*/neighbour \1/p'
}
