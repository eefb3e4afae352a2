# shellcheck shell=bash
# Returns the node to its state at boot, so that one guest serves many rows.

mount_table() { cut -d' ' -f4,5 /proc/self/mountinfo | sort; }
top_cgroups() { find /sys/fs/cgroup -maxdepth 2 -type d \( -name 'kube*' -o -name 'lab*' \) | sort; }

remember_clean_node() {
  CLEAN_MOUNTS=$(mount_table)
  [[ -f /sys/fs/cgroup/cgroup.subtree_control ]] && CLEAN_CONTROLLERS=$(</sys/fs/cgroup/cgroup.subtree_control)
  UNDO=()
}

# undo COMMAND: runs COMMAND when the row is over, last registered first.
undo() { UNDO=("$*" "${UNDO[@]}"); }

unmount_below() {
  local path
  awk -v top="$1" 'index($5 "/", top "/") == 1 { print $5 }' /proc/self/mountinfo | sort -r |
    while read -r path; do umount -c -l "$path" 2>/dev/null || true; done
}

remove_pods() {
  local pid
  [[ -n $(ls -A /run/containerd/io.containerd.grpc.v1.cri/sandboxes /var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes 2>/dev/null | grep -v : | grep .) ]] || return 0
  systemctl stop containerd
  for pid in $(pgrep -f '^sleep (86400|10000[12])$|containerd-shim'); do kill -KILL "$pid" 2>/dev/null || true; done
  unmount_below /run/containerd
  RUNTIME=
}

# Every cgroup that a row makes has a name that starts with "kube" or "lab".
remove_cgroups() {
  systemctl stop 'kube*.slice' 'lab*.slice'
  no_cgroups_left() {
    local top
    for top in $(top_cgroups); do find "$top" -depth -type d -delete; done
    [[ -z $(top_cgroups) ]]
  }
  wait_for 30 no_cgroups_left
}

reset_controllers() {
  local controller
  [[ -n ${CLEAN_CONTROLLERS:-} ]] || return 0
  for controller in cpuset hugetlb; do
    [[ $CLEAN_CONTROLLERS == *$controller* ]] || echo "-$controller" 2>/dev/null >/sys/fs/cgroup/cgroup.subtree_control || true
  done
}

# Fails if anything is left over, since the next row would then not be the node that it says.
reset_node() {
  local command
  systemctl kill -s KILL kubelet 2>/dev/null || true
  systemctl stop kubelet
  systemctl reset-failed
  remove_pods
  for command in "${UNDO[@]}"; do eval "$command" || true; done
  UNDO=()
  unmount_below /var/lib/kubelet
  rm -rf /var/lib/kubelet /etc/kubernetes/manifests /var/log/pods
  remove_cgroups || { echo "cgroups left over: $(top_cgroups)"; return 1; }
  reset_controllers
  diff <(echo "$CLEAN_MOUNTS") <(mount_table)
}
