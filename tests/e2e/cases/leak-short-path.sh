# shellcheck shell=bash
# Newer kubelets pick the mount with the shortest path, so only a leak on a short path stops them.
#
# cgroup: v1
# kubelets: 1.34.3

start_node 1.34.3 systemd
healthy=$(cgroup_mounts)

step 'a leak on a long path, without the guard'
leak_tree /run/leaked/rootfs/sys/fs/cgroup
expect_pods_survive_restart
capture long
expect 'check warns' found long cgroup-leak warning
expect 'and sees no error' not found long cgroup-leak error
expect_new_pod beside-leak
umount -R /run/leaked/rootfs/sys/fs/cgroup

step 'a leak on a short path, without the guard'
mkdir /mnt/cg
mount --bind "/sys/fs/cgroup/memory$(container_cgroup)" /mnt/cg
expect_leak_stops_kubelet short

step 'a leak on a short path, with the guard'
expect_guard_clears_leak short
expect_eq 'the leak is gone and the real mounts stay' "$healthy" "$(cgroup_mounts)"

step 'a mount that the running kubelet has picked'
mount --bind /sys/fs/cgroup/memory /mnt/cg
expect_pods_survive_restart
picked=$(cgroup_mounts)
kubelet-guard fix --unmount-copies
expect_eq 'fix leaves it, even when told to unmount copies' "$picked" "$(cgroup_mounts)"
