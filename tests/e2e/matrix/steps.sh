# shellcheck shell=bash
# The steps that rows build their nodes from.

CG=/sys/fs/cgroup

## The kubelet and its runtime

config() { printf '%s\n' "$@" >>/var/lib/kubelet/config.yaml; }
flag() { sed -i "s|\"\$| $*\"|" /var/lib/kubelet/kubeadm-flags.env; }
qos_off() { config 'cgroupsPerQOS: false' 'enforceNodeAllocatable: []'; }
driver() { sed -i "s/^cgroupDriver:.*/cgroupDriver: $1/" /var/lib/kubelet/config.yaml; }

# reserve kube|system CGROUP [ENFORCEMENT]
reserve() {
  config "$1Reserved: {cpu: 100m, memory: 1Gi}" "$1ReservedCgroup: $2" "enforceNodeAllocatable: [${3:-pods, $1-reserved}]"
}

# Leaves a pod running under a stopped kubelet.
old_pod() {
  place_pod "$OLD_POD"
  launch_kubelet
  started() { kubelet_gone || pid_of_pod "$OLD_POD"; }
  wait_for 150 started
  pid_of_pod "$OLD_POD" >/dev/null
  systemctl stop kubelet
}

## Cgroups

hierarchies() { awk '$9 ~ /^cgroup/ && $5 ~ /^\/sys\/fs\/cgroup(\/[^\/]*)?$/ { print $5 }' /proc/self/mountinfo; }

# make_cgroup PATH [HIERARCHY]: a plain mkdir in every hierarchy, or in all but one.
make_cgroup() {
  local hierarchy
  for hierarchy in $(hierarchies); do
    [[ $hierarchy == "$CG/${2:-}" ]] || mkdir -p "$hierarchy/$1"
  done
}

# enable CGROUP CONTROLLER...: hands controllers down to the children of a v2 cgroup.
enable() {
  local cgroup=$1
  shift
  echo "${@/#/+}" >"$CG/$cgroup/cgroup.subtree_control"
}

remove_cgroup() { find "$CG/$1" -depth -type d -delete; }

# Leaves the pod root as a kubelet without pods does.
old_kubelet() {
  launch_kubelet
  wait_for 150 gone_or_past_pass 1
  kubelet_gone && return 1
  systemctl stop kubelet
}

unmount_controller() {
  umount "$CG/$1"
  undo "mount -t cgroup -o rw,nosuid,nodev,noexec,$1 cgroup $CG/$1"
}

## Cgroup mounts

bind() {
  mkdir -p "$2"
  mount --bind "$1" "$2"
  undo "umount -l '$2'"
}

container_cgroup() {
  echo "$CG/$1$(awk -F: -v name="$1" '$2 == name || $2 == "name=" name { print $3 }' "/proc/$(pid_of_pod "$OLD_POD")/cgroup")"
}

# leak HIERARCHY PATH: the old pod's container's cgroup shows at PATH.
leak() { bind "$(container_cgroup "$1")" "$2"; }
leak_nested() { leak "$1" "$(container_cgroup "$1")"; }

# leak_dead HIERARCHY PATH: the same for a pod that is gone.
leak_dead() {
  local cgroup=$CG/$1/kubepods/pod0f3c6a52-7d1e-4b9a-8c55-2e6f1a9b7d40/4c1f7e0b9a2d
  mkdir -p "$cgroup"
  bind "$cgroup" "$2"
}

## Other mounts

tmpfs() {
  mkdir -p "$1"
  mount -t tmpfs "${2-tmpfs}" "$1"
  undo "umount -l '$1'"
}

# ext4 prints the name of its quota file unescaped, as 9p does its aname.
raw_space_in_options() {
  truncate -s 8M /run/quota.img
  busybox mke2fs -F /run/quota.img >/dev/null
  mkdir -p /mnt/quota
  mount -t ext4 -o 'loop,jqfmt=vfsv0,usrjquota=a b' /run/quota.img /mnt/quota
  undo umount /mnt/quota
  grep -q 'usrjquota=a b' /proc/mounts
}

# root_dir_on private|slave|unbindable|shared: moves the root directory to a mount of that kind.
root_dir_on() {
  bind /srv /srv
  mount "--make-$1" /srv
  undo 'unmount_below /srv/kubelet; rm -rf /srv/kubelet'
  mkdir /srv/kubelet
  flag --root-dir=/srv/kubelet
}

# The same, reached through a symbolic link.
root_dir_linked_to() {
  root_dir_on "$1"
  ln -s /srv/kubelet /var/lib/kubelet-link
  undo rm /var/lib/kubelet-link
  flag --root-dir=/var/lib/kubelet-link
}

bidirectional_pod() { POD_VOLUME='{name: data, emptyDir: {}}'; }

# fuse hung|disconnected PATH: a FUSE mount whose server never answers, or has gone.
fuse() {
  local device path=/var/lib/kubelet/$2
  modprobe fuse
  mkdir -p "$path"
  exec {device}<>/dev/fuse
  mount -i -c -t fuse.lab -o "fd=$device,rootmode=40000,user_id=0,group_id=0" lab "$path"
  if [[ $1 == hung ]]; then
    sleep 3600 >/dev/null 2>&1 &
    FUSE_SERVER=$!
  fi
  exec {device}>&-
}
