# shellcheck shell=sh
# Debian, Ubuntu and their derivatives.

# DPkg::Lock::Timeout does not cover the lock on the package lists, which apt's daily timer takes.
update_lists() {
  for _ in $(seq 150); do
    said=$(apt-get -qq update </dev/null 2>&1) || true
    case $said in *'Could not get lock'*) sleep 2 ;; *) break ;; esac
  done
}

apt_install() {
  apt-get -qq -y --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 -o DPkg::Options::=--force-confold \
    install "$@" </dev/null
}

install_with_manager() {
  # needrestart would restart the host's other services.
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
  # Only an installation of Quorate's own is finished for the host's owner. What dpkg cannot repair, apt repairs or reports.
  if [ -f /var/lib/quorate/installing ]; then dpkg --force-confold --configure -a </dev/null >&2 || true; fi
  # One broken source need not matter. If a package is then missing, it is the cause, and is named last.
  update_lists
  failure=$(printf '%s\n' "$said" | grep -m 1 -E '^(E: |W: Failed)' | sed 's/^.: /apt-get update failed: /')
  planned=$(apt_install --simulate "$@") || { echo "$failure" >&2 && exit 1; }
  # These were removed with their configuration kept, which is the owner's.
  # shellcheck disable=SC2016 # dpkg expands it.
  note_once configured-packages "$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^config-files //p')"
  # A package that is only upgraded has its old version in brackets.
  note_packages "$*" "$(printf '%s\n' "$planned" | awk '$1 == "Inst" && $3 ~ /^\(/ { printf "%s ", $2 }')"
  apt_install "$@" >&2 || { echo "$failure" >&2 && exit 1; }
}

# A new kernel is a new package, so those are allowed. Nothing is removed.
update_with_manager() {
  dpkg --force-confold --configure -a || true
  update_lists
  # With old lists, a host that got no update would pass for patched.
  if printf '%s\n' "$said" | grep -E '^(E: |W: Failed|W: Some index|W: An error)'; then return 1; fi
  apt-get -q -y --with-new-pkgs -o DPkg::Lock::Timeout=300 -o DPkg::Options::=--force-confdef \
    -o DPkg::Options::=--force-confold upgrade
}
