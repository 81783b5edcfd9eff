# shellcheck shell=bash
# What `run` and `full` share. Both need Debian, root and micromamba.

export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0
# micromamba is at hand, so a failed fetch should be reported, not made up for by a download.
export QUORATE_KUBERNETES_RELEASES=http://127.0.0.1:9 QUORATE_ETCD_RELEASES=http://127.0.0.1:9
export QUORATE_RUNTIME_RELEASES=http://127.0.0.1:9 QUORATE_HELM_RELEASES=http://127.0.0.1:9

# `run` has the tests that match these, and `full` has all the others.
# An ignored test whose name begins with `using_` is short, but needs a program that cargo cannot fetch.
# shellcheck disable=SC2034
{
  using_programs=::using_
  rack_in_run=(lifetime:: every_fault_of_every_host one_host_with_extra_flags)
}

install_packages() {
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends build-essential python3-venv haproxy shellcheck \
    mmdebstrap systemd-container iproute2 openssh-client procps curl patchelf e2fsprogs
}

# Runs each of these functions, also after one has failed, and then says how each ended and how long it took.
run_groups() {
  local group began outcome summary=() status=0
  for group; do
    echo "== $group"
    began=$SECONDS
    # As the condition of an `if`, it would go on after a failure.
    set +e
    (
      set -e
      "group_$group"
    )
    case $? in 0) outcome=passed ;; *) outcome=FAILED status=1 ;; esac
    set -e
    summary+=("$(printf '%-12s %s in %d s' "$group" $outcome $((SECONDS - began)))")
    echo "== ${summary[-1]}"
  done
  printf '%s\n' '' "${summary[@]}" "$SECONDS s in all"
  return $status
}

# run_chosen GROUPS [NAME...]: the named ones, or else all.
run_chosen() {
  local all name
  read -ra all <<<"$1"
  shift
  for name; do
    [[ " ${all[*]} " = *" $name "* ]] || { echo "there is no group $name; there are: ${all[*]}" >&2 && exit 2; }
  done
  install_packages
  cargo fetch --locked
  run_groups "${@:-${all[@]}}"
}
