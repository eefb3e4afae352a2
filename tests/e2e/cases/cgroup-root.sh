# shellcheck shell=bash
# A configured cgroupRoot that is missing is created, unless pods run under another root.
#
# cgroup: v1 v2
# kubelets: 1.25.3 1.34.3
# also: debian-11/v1 debian-14/v2

case $CGROUP in
  v1) prepare_node 1.25.3 cgroupfs && root=/sys/fs/cgroup/memory/nodes typo=/sys/fs/cgroup/memory/ndoes ;;
  v2) prepare_node 1.34.3 systemd && root=/sys/fs/cgroup/nodes.slice typo=/sys/fs/cgroup/ndoes.slice ;;
esac
set_cgroup_root nodes

step 'a missing root, without the guard'
expect_cgroup_root_stops_kubelet nodes
capture missing
expect 'check finds it' has_cause missing cgroup-root-missing error

step 'a missing root, with the guard'
install_guard
must 'the kubelet comes up' restart_kubelet
hook_log >/out/missing.hook.txt
expect_new_pod first
expect 'the pod is under that root' grep -q ':/nodes' "/proc/$(pgrep -oxf 'sleep 86400')/cgroup"
systemctl daemon-reload
expect 'the root outlasts a reload of systemd' test -d "$root"
expect_pods_survive_restart

step 'a mistyped root while pods run, with the guard'
pods=$(pod_pids)
set_cgroup_root ndoes
expect_cgroup_root_stops_kubelet ndoes
capture mistyped
expect 'it is not created' test ! -e "$typo"
expect_hook_said ndoes
expect_hook_said nodes
expect_eq 'the pods run on' "$pods" "$(pod_pids)"

step 'what creating it would have done'
remove_hook
case $CGROUP in
  v1) kubelet-guard create ndoes ;;
  v2) systemd-run -q --slice ndoes -p Delegate=yes sleep 3600 ;;
esac
expect_pods_die_at_restart
