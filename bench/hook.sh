# shellcheck shell=bash
# Runs on the lab node: the hook beside the kubelet's own start.

# From the start of the ExecStartPre= to that of the kubelet, and from there to its sync loop.
measure_start() {
  local began started synced
  restart_kubelet >/dev/null || exit
  began=$(systemctl show -P InactiveExitTimestampMonotonic kubelet)
  started=$(systemctl show -P ExecMainStartTimestampMonotonic kubelet)
  synced=$(journalctl -o json "_SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID kubelet)" |
    jq -r 'select(.MESSAGE | tostring | contains("Starting kubelet main sync loop")).__MONOTONIC_TIMESTAMP')
  report "$1" $((started - began)) $((synced - started))
  ((hooks += started - began, kubelets += synced - started))
}

# report WHAT HOOK KUBELET, in microseconds.
report() { echo "hook, $1: $(($2 / 1000)) ms, the kubelet $(($3 / 1000)) ms: $(($2 * 1000 / $3)) per mille"; }

# repeat COUNT FUNCTION WHAT: each start, and their mean.
repeat() {
  local round hooks=0 kubelets=0
  for ((round = 0; round < $1; round++)); do "$2" "$3"; done
  report "$3, the mean" $((hooks / $1)) $((kubelets / $1))
}

# A hook that is missing, or gives up, would be quick too.
measure_hook() {
  measure_start "$1"
  kubelet_said '^ok: no fault found \(' || { echo 'the guard did not judge this node healthy' && exit 1; }
}

start_runtime systemd
install_kubelet 1.34.3 systemd
add_pod one
tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x
systemctl daemon-reload
sync && echo 1 >/proc/sys/vm/drop_caches
measure_hook 'the first start, from the disk'
wait_for 300 pods_running 1 || exit
repeat 15 measure_hook 'a restart beside a pod'

# A trial, against the kubelet's own time from its exec to its sync loop.
measure_trial() {
  local hooks=0 kubelets=0 began
  measure_start '' >/dev/null
  began=${EPOCHREALTIME/./}
  kubelet-guard check --only kubelet-settings | grep -q '^ok: .* passes its trial' || { echo 'the trial did not pass' && exit 1; }
  echo "a trial: $(((${EPOCHREALTIME/./} - began) / 1000)) ms, the kubelet's start $((kubelets / 1000)) ms (target: 1.5 times)"
}
for _ in {1..5}; do measure_trial; done

# What systemd's own work and the guest's noise come to.
printf '[Service]\nExecStartPre=/bin/true\n' >/etc/systemd/system/kubelet.service.d/zz-kubelet-guard.conf
systemctl daemon-reload
repeat 5 measure_start '/bin/true in its place'
