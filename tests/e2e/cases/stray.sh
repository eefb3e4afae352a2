# shellcheck shell=bash
# A kubepods inside kubepods.slice makes the kubelet kill every pod.
#
# cgroup: v2
# kubelets: 1.25.3 1.34.3
# variants: 1.25.3 1.34.3
# also: debian-11/v2/1.25.3 debian-14/v2/1.34.3

start_node "$VARIANT" systemd

step 'without the guard'
add_stray
capture stray
expect 'check foresees the harm' reported stray 'any(.findings[]; .cause == "stray-cgroup" and .harm)'
expect_stray_kills_pods

step 'with the guard'
add_stray
expect_guard_clears_stray
expect_new_pod second

step 'a stray that holds a process, and so cannot go'
add_stray
pods=$(pod_pids)
sleep 3600 >/dev/null 2>&1 &
occupant=$!
echo $occupant >"$STRAY/cgroup.procs"
capture occupied
expect_held_back
expect_hook_said "$STRAY.*process $occupant"
hook_log >/out/occupied.hook.txt
expect_eq 'the pods run on' "$pods" "$(pod_pids)"
expect_eq 'and so does the process, where it was' $occupant "$(<"$STRAY/cgroup.procs")"

step 'once the process has left'
kill $occupant
wait $occupant
expect_released "$pods"

step 'a typo in the log level, beside a stray'
mkdir -p /etc/kubelet-guard.d
echo KUBELET_GUARD_LOG=verbose >/etc/kubelet-guard.d/typo.conf
add_stray
expect_pods_survive_restart
expect_hook_said 'typo.conf, line 1'
expect 'the stray is gone' test ! -e "$STRAY"

step 'a typo that may have been meant to forbid repairs'
echo KUBELET_GUARD_MODE=reprot >/etc/kubelet-guard.d/typo.conf
add_stray
expect_held_back
expect 'the stray stays' test -e "$STRAY"
rm /etc/kubelet-guard.d/typo.conf
expect_released "$pods"
