# shellcheck shell=bash
# A kubepods inside kubepods.slice makes the kubelet kill every pod.
#
# cgroup: v2
# kubelets: 1.25.3 1.34.3
# variants: 1.25.3 1.34.3
# also: debian-11/v2/1.25.3 debian-14/v2/1.34.3

stray=/sys/fs/cgroup/kubepods.slice/kubepods
start_node "$VARIANT" systemd

step 'without the guard'
systemctl stop kubelet
mkdir $stray
capture stray
expect 'check foresees the harm' reported stray 'any(.findings[]; .check == "nested-kubepods" and .harm)'
expect_pods_die_at_restart
expect 'the kubelet took the stray for a pod' kubelet_said 'Orphaned pod found.*podUID="?s\b'

step 'with the guard'
install_guard
systemctl stop kubelet
mkdir $stray
expect_pods_survive_restart
hook_log >/out/stray.hook.txt
expect 'the stray is gone' test ! -e $stray
expect_new_pod second

step 'a stray that holds a process, and so cannot go'
systemctl stop kubelet
pods=$(pod_pids)
mkdir $stray
sleep 3600 >/dev/null 2>&1 &
occupant=$!
echo $occupant >$stray/cgroup.procs
capture occupied
expect_held_back
expect_hook_said "$stray.*process $occupant"
hook_log >/out/occupied.hook.txt
expect_eq 'the pods run on' "$pods" "$(pod_pids)"
expect_eq 'and so does the process, where it was' $occupant "$(<$stray/cgroup.procs)"

step 'once the process has left'
kill $occupant
wait $occupant
expect_released "$pods"

step 'a typo in the log level, beside a stray'
mkdir -p /etc/kubelet-guard.d
echo KUBELET_GUARD_LOG=verbose >/etc/kubelet-guard.d/typo.conf
systemctl stop kubelet
mkdir $stray
expect_pods_survive_restart
expect_hook_said 'typo.conf, line 1'
expect 'the stray is gone' test ! -e $stray

step 'a typo that may have been meant to forbid repairs'
echo KUBELET_GUARD_MODE=reprot >/etc/kubelet-guard.d/typo.conf
systemctl stop kubelet
mkdir $stray
expect_held_back
expect 'the stray stays' test -e $stray
rm /etc/kubelet-guard.d/typo.conf
expect_released "$pods"
