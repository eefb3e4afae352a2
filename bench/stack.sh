# shellcheck shell=bash
# Builds the doubling stack as a restarting container does, without a runtime.

# build_stack DOUBLINGS: 2^DOUBLINGS mounts on each of /tmp/stack/token and /tmp/stack/run/sa.
build_stack() {
  local round
  if [[ ! -d /tmp/stack ]]; then
    mkdir -p /tmp/stack/{run,token}
    mount -t tmpfs --make-shared run /tmp/stack/run
    mount -t tmpfs --make-shared token /tmp/stack/token
    mkdir /tmp/stack/run/sa
    mount --bind /tmp/stack/token /tmp/stack/run/sa
  fi
  # Doubling a stack that is still there would fill the mount table.
  [[ $(stacked_mounts) == 2 ]] || { echo 'bench: the last stack was not collapsed' >&2 && exit 1; }
  # With these options mount(8) does not read the table.
  for ((round = 0; round < $1; round++)); do
    mount --no-mtab --no-canonicalize --bind /tmp/stack/token /tmp/stack/run/sa
  done
}

# The layers are peers, so one unmount takes them all.
remove_stack() { umount --no-mtab --no-canonicalize /tmp/stack/run/sa; }

# stacked_mounts: 2 once the stack has been collapsed.
stacked_mounts() { grep -cE ' /tmp/stack/(token|run/sa) ' /proc/self/mountinfo; }
