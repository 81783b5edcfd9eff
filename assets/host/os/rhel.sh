# shellcheck shell=sh
# RHEL, Rocky, Alma and their derivatives.

# dnf waits for its own lock, and refreshes its lists when they are old.
install_with_manager() {
  new=
  for package in "$@"; do rpm -q "$package" >/dev/null 2>&1 || new="$new $package"; done
  note_packages "$*" "$new"
  dnf -q -y --setopt=install_weak_deps=False install "$@" </dev/null >&2
}

update_with_manager() { dnf -y --refresh --setopt='*.skip_if_unavailable=False' upgrade; }
