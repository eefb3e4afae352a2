# shellcheck shell=bash
# Runs on the lab node: the hook beside the kubelet's own start, and a stack too deep for the host.

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

milliseconds() {
  local start=${EPOCHREALTIME/./}
  "$@" >/dev/null 2>&1
  echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

# From the start of the first ExecStartPre= to that of the kubelet, and from there to its sync loop.
measure_start() {
  local began started synced
  restart_kubelet >/dev/null || exit
  began=$(systemctl show -P InactiveExitTimestampMonotonic kubelet)
  started=$(systemctl show -P ExecMainStartTimestampMonotonic kubelet)
  synced=$(journalctl -o json "_SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID kubelet)" |
    jq -r 'select(.MESSAGE | tostring | contains("Starting kubelet main sync loop")).__MONOTONIC_TIMESTAMP')
  echo "hook, $1: $(((started - began) / 1000)) ms, the kubelet $(((synced - started) / 1000)) ms:" \
    "$(((started - began) * 1000 / (synced - started))) per mille (target: under 50)"
}

start_runtime systemd
install_kubelet 1.34.3 systemd
add_pod one
restart_kubelet >/dev/null && wait_for 300 pods_running 1 || exit
tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x
systemctl daemon-reload
measure_start 'first start since boot'
for _ in 1 2 3; do measure_start 'a later start'; done

systemctl stop kubelet containerd
build_stack 14
peer=$(milliseconds cat /proc/self/mountinfo)
ours=$(milliseconds kubelet-guard fix --timeout 0)
[[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
echo "fix of a stack of 2 x 16,384: $ours ms, cat $peer ms: $((ours * 100 / peer))% (target: 130%)"
