# shellcheck shell=bash
# A leaked tree and a nested mount each stop a kubelet that picks the last mount it has seen.
#
# cgroup: hybrid
# kubelets: 1.17.5 1.18.8
# variants: cgroupfs systemd
# also: debian-11/hybrid/systemd

case $VARIANT in
  cgroupfs) start_node 1.17.5 cgroupfs ;;
  systemd) start_node 1.18.8 systemd ;;
esac
healthy=$(cgroup_mounts)

step 'a leaked tree, without the guard'
leak_tree "/run/containerd/io.containerd.runtime.v2.task/k8s.io/$(sha256sum <<<gone | cut -c1-64)/rootfs/sys/fs/cgroup"
expect_leak_stops_kubelet tree

step 'a leaked tree, with the guard'
expect_guard_clears_leak tree
expect_eq 'the leak is gone and the real mounts stay' "$healthy" "$(cgroup_mounts)"

step 'a nested mount, without the guard'
leak_nested
expect_leak_stops_kubelet nested

step "a nested mount, with the guard, and beside a user's process that is named like a kubelet"
cp /usr/bin/sleep /var/tmp/kubelet-logs
setpriv --reuid 65534 /var/tmp/kubelet-logs 3600 >/dev/null 2>&1 &
expect_guard_clears_leak nested
expect_eq 'the leak is gone and the real mounts stay' "$healthy" "$(cgroup_mounts)"
