# shellcheck shell=bash
# The half of `make smoke` that needs cgroup v1 or an old kubelet: the cgroup root, uuid scopes and a leak.
#
# cgroup: hybrid
# kubelets: 1.18.8

prepare_node 1.18.8 cgroupfs
hurry_kubelet

step 'a missing cgroup root, without the guard'
set_cgroup_root nodes
expect_cgroup_root_stops_kubelet nodes
save_report root --only cgroup-root
expect 'check finds it' has_cause root cgroup-root-missing error

step 'the same, with the guard'
install_guard
expect 'the kubelet comes up' restart_kubelet
expect "it has made the pods' cgroup under that root" test -d /sys/fs/cgroup/memory/nodes/kubepods
remove_hook
set_cgroup_root ''

step 'a subPath, without the guard'
must 'the kubelet starts' restart_kubelet
expect_scope_named_by_systemd

step 'a leaked tree, without the guard'
healthy=$(cgroup_mounts)
leak_tree /run/leaked/rootfs/sys/fs/cgroup
expect_kubelet_fails "$NO_POD_ROOT"
save_report leak --only cgroup-leak
expect 'check finds it' has_cause leak leak-picked error

step 'the leak and a subPath, with the guard'
install_guard
expect_pods_survive_restart
expect_eq 'the leak is gone and the real mounts stay' "$healthy" "$(cgroup_mounts)"
expect_scope_named_by_uuid
