# shellcheck shell=bash
# A healthy node is left exactly as it is, at first boot and with pods.
#
# cgroup: v1 hybrid v2
# kubelets: 1.18.8 1.25.3 1.34.3

# Leaves out the lab's hardened services, which restart all the time.
state() {
  local cgroups=(find /sys/fs/cgroup -name 'hardened-*' -prune -o)
  cat /proc/1/mountinfo
  "${cgroups[@]}" -type d -print | sort
  "${cgroups[@]}" -name cgroup.subtree_control -exec grep -H . {} + | sort
}

# expect_untouched NAME
expect_untouched() {
  local before
  capture "$1"
  expect 'check finds nothing and plans nothing' reported "$1" '.findings == [] and .actions == []'
  expect "it knows the layout" reported "$1" ".cgroups.layout == \"$CGROUP\""
  expect 'its last line says so' matches "$(tail -n 1 "/out/$1.check.txt")" '^ok: '
  expect 'it passes unprivileged' setpriv --reuid 65534 --regid 65534 --clear-groups kubelet-guard check
  before=$(state)
  expect 'fix passes' kubelet-guard fix
  expect_eq 'mounts and cgroups are as they were' "$before" "$(state)"
}

case $CGROUP in
  v1) prepare_node 1.25.3 cgroupfs ;;
  hybrid) prepare_node 1.18.8 systemd ;;
  v2) prepare_node 1.34.3 systemd ;;
esac
install_guard
mounts=$(cgroup_mounts)

step 'first boot'
expect_untouched first-boot
must 'the guarded kubelet starts' restart_kubelet
expect_new_pod first

step 'with pods'
expect_pods_survive_restart
expect_eq 'the hook logs one line' 1 "$(hook_log | wc -l)"
expect_untouched with-pods
expect_eq 'the cgroup mounts are those of the boot' "$mounts" "$(cgroup_mounts)"

step "the timer's service"
expect 'it passes' systemctl start kubelet-guard.service
journalctl --sync
expect_eq 'and is silent' '' "$(journalctl -q -o cat -u kubelet-guard.service -t kubelet-guard)"
