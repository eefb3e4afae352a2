# shellcheck shell=bash
# The half of `make smoke` on a node of today: the stray, a stack, a trial and a reboot.
#
# cgroup: v2
# kubelets: 1.34.3
# reboots: yes

FLAGS=/var/lib/kubelet/kubeadm-flags.env
add_removed_flag() { sed -i 's/="/="--container-runtime=remote /' $FLAGS; }
drop_removed_flag() { sed -i 's/--container-runtime=remote //' $FLAGS; }
has_booted() { matches "$(systemctl is-system-running)" '^(running|degraded)$'; }

show_faults() {
  prepare_node 1.34.3 systemd
  hurry_kubelet
  restart_containers_at_once
  rm /usr/bin/kubelet && put_kubelet_on_disk 1.34.3
  keep_address
  add_pod first
  must 'the kubelet starts' restart_kubelet
  must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1

  step 'the stray, without the guard'
  add_stray
  expect_stray_kills_pods

  step 'a stack, without the guard'
  add_crasher 5
  must 'a container has started five times' wait_for "$MAX_WAIT" pgrep -xf 'sleep 86401'
  expect_eq "each start has doubled its token's mounts" 16 "$(token_layers)"

  step 'a removed flag, without the guard'
  add_removed_flag
  expect_kubelet_fails 'unknown flag: --container-runtime'
  drop_removed_flag

  step 'the stray and the stack, with the guard'
  add_stray
  save_report faults --only nested-kubepods,mount-stack
  expect_eq 'check finds both' 'stack stray-cgroup' "$(causes faults)"
  expect_guard_clears_stray
  expect_eq 'the stack is collapsed' 1 "$(token_layers)"
  expect_eq 'the container still reads its token' secret "$(cat "/proc/$(pgrep -xf 'sleep 86401')/root$TOKEN/token")"
  rm /etc/kubernetes/manifests/crasher.yaml

  step 'the removed flag, with the guard'
  running="$(systemctl show -P MainPID kubelet) $(pgrep -oxf 'sleep 86400')"
  add_removed_flag
  expect_trial_refuses flag refused-unknown-flag
  drop_removed_flag
  expect_trial_passes no-flag
  expect_eq 'the kubelet and the pod run on' "$running" "$(systemctl show -P MainPID kubelet) $(pgrep -oxf 'sleep 86400')"

  step 'a kubelet that is not enabled'
  systemctl -q disable kubelet
  expect 'check --reboot fails' not save_report disabled --reboot --only next-boot
  expect 'it says why' has_cause disabled not-enabled error
  reboot_into disabled
}

case $(stage) in
  start) show_faults ;;
  disabled)
    step 'a reboot against that advice'
    must 'the boot ends' wait_for "$MAX_WAIT" has_booted
    expect_eq 'the kubelet has not come back' inactive "$(systemctl is-active kubelet)"
    systemctl -q enable kubelet
    expect 'once it is enabled, check --reboot passes' wait_for "$MAX_WAIT" save_report enabled --reboot
    reboot_into enabled
    ;;
  enabled)
    step 'a reboot that check --reboot has passed'
    expect 'the pod comes back by itself' wait_for "$MAX_WAIT" pods_running 1
    expect_no_fault_at_the_boot
    ;;
esac
