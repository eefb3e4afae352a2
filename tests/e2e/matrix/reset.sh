# shellcheck shell=bash
# Returns the node to its state before the first row, so that one guest serves many.

mount_table() { cut -d' ' -f4,5 /proc/self/mountinfo | sort; }

# Each cgroup that a row or its kubelet makes lies in one whose name starts with "kube" or "fleet".
row_cgroups() { find /sys/fs/cgroup -type d \( -name 'kube*' -o -name 'fleet*' \) -prune; }

remember_clean_node() {
  CLEAN_MOUNTS=$(mount_table)
  UNDO=()
}

# undo COMMAND: runs COMMAND when the row is over, the latest first.
undo() { UNDO=("$*" "${UNDO[@]}"); }

unmount_below() {
  awk -v top="$1/" 'index($5 "/", top) == 1 { print $5 }' /proc/self/mountinfo | sort -r |
    xargs -r umount --lazy --no-canonicalize
}

# A pod that was killed has no shim, but still has its sandbox's mounts.
has_pods() { pgrep -f containerd-shim >/dev/null || grep -q ' /run/containerd/' /proc/self/mountinfo; }

# On v1 runc freezes a cgroup while it sets it up, and a frozen process outlives SIGKILL.
thaw_cgroups() {
  local file
  [[ -d /sys/fs/cgroup/freezer ]] || return 0
  find /sys/fs/cgroup/freezer -name freezer.state | while read -r file; do
    [[ $(<"$file") == THAWED ]] || echo THAWED >"$file"
  done
}

# A pod may still be starting, so runc and its init go too.
remove_pods() {
  has_pods || logged "$POD_FAILURE" || return 0
  stop_runtime
  pgrep -f "^sleep (86400|$OLD_POD|$NEW_POD)\$|containerd-shim|^([^ ]*/)?runc " | xargs -r kill -KILL 2>/dev/null
  thaw_cgroups 2>/dev/null
  unmount_below /run/containerd
}

cgroups_removed() {
  row_cgroups | xargs -r -I{} find {} -depth -type d -delete
  [[ -z $(row_cgroups) ]]
}

# The kubelet and runc enable hugetlb on v2; systemd knows nothing of it and leaves it on.
withdraw_hugetlb() {
  local file
  [[ ${CGROUP:?} == v2 ]] || return 0
  for file in /sys/fs/cgroup/{*/*/,*/,}cgroup.subtree_control; do
    [[ -f $file && $(<"$file") == *hugetlb* ]] || continue
    echo -hugetlb >"$file" || return
  done
}

# Fails if anything is left over, since the next row would then not be the node that it describes.
reset_node() {
  local command
  kubelet_gone || systemctl stop kubelet
  remove_pods
  for command in "${UNDO[@]}"; do eval "$command"; done
  UNDO=()
  unmount_below /var/lib/kubelet
  # Stopping a slice stops its children, which systemctl then misses.
  systemctl stop 'kube*.slice' 'fleet*.slice' 2>/dev/null
  wait_for 60 cgroups_removed || { row_cgroups && return 1; }
  withdraw_hugetlb || return
  equal "$CLEAN_MOUNTS" "$(mount_table)"
}
