# shellcheck shell=bash
# The manual's lines install the tarball on a node whose /usr is read-only, and its hook works from /opt.
#
# cgroup: hybrid
# kubelets: 1.18.8
# before: ../../packaging/e2e/build-tarball

start_runtime cgroupfs
install_kubelet 1.18.8 cgroupfs --vmodule=kubelet=4
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
mount --bind -o ro /usr /usr

step "the manual's lines"
must 'they succeed' env -C /opt/lab/dist sh -e /opt/lab/install-tarball.sh
PATH=/opt/kubelet-guard/bin:$PATH
save_report installed
expect 'the hook is loaded' reported installed '.kubelet.hook.loaded'
expect "the timer's service runs" systemctl start kubelet-guard.service

step 'a leak'
healthy=$(cgroup_mounts)
leak_tree /run/leaked/rootfs/sys/fs/cgroup
expect_pods_survive_restart
expect_eq 'it is gone' "$healthy" "$(cgroup_mounts)"
expect "the link is first on the kubelet's PATH" matches "$(kubelet_env PATH)" ^/opt/kubelet-guard/lib/kubelet-guard/bin:
