# shellcheck shell=sh
# Reads Quorate's own files, by paths from the root. Of one that holds a key, only the checksum is printed.

texts() {
  for path in "$@"; do
    if [ -f "$path" ]; then
      # In the pipe, a read that failed would pass for an empty file.
      head -c 262144 "$path" >/dev/null
      text=$(head -c 262144 "$path" | base64 -w 0)
      echo "text $path $text"
    fi
  done
}

contents() {
  if [ -f "$1" ]; then head -c 262144 <"$1"; fi
}

absent() {
  for path in "$@"; do
    [ -e "$path" ] || printf 'absent %s\n' "$path"
  done
}

credentials() {
  for path in "$@"; do
    shift
    if [ -f "$path" ]; then set -- "$@" "$path"; fi
  done
  [ $# -gt 0 ] || return 0
  sums=$(sha256sum "$@")
  printf '%s\n' "$sums" | sed 's/^/sum /'
  awk 'FNR == 1 { inside = 0; seen = 0 }
    /^-----/ { if (inside) print "pem", FILENAME, body; inside = /BEGIN CERTIFICATE/ && !seen++; body = ""; next }
    inside { sub(/\r$/, ""); body = body $0 }
    /client-certificate-data: *[>|]-? *$/ { getline; $0 = "client-certificate-data: " $1 }
    match($0, /client-certificate-data"?: *"?[A-Za-z0-9+\/=]+/) { print "embedded", FILENAME, substr($0, RSTART, RLENGTH) }' "$@"
}

drop_ins() {
  for path in etc/systemd/system/quorate-*.service.d/*.conf; do
    if [ -f "$path" ]; then echo "drop-in $path"; fi
  done
}
