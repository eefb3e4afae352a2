# shellcheck shell=bash
# The drop-in in units as operators have them: not yet joined, with a PATH of their own, edited
# without a reload, with a short timeout, sandboxed, and restarting a kubelet that fails.
#
# cgroup: hybrid
# kubelets: 1.18.8 1.31.4

links=/usr/lib/kubelet-guard/bin
config=/var/lib/kubelet/config.yaml
prepare_node 1.18.8 cgroupfs
install_guard

step 'no configuration yet, as before kubeadm join'
mv $config $config.good
expect_kubelet_fails 'failed to load Kubelet config file'
capture unjoined
expect 'check cannot tell, and sees no error' reported unjoined \
  'any(.findings[]; .severity == "unknown") and all(.findings[]; .severity != "error")'

step 'a broken configuration'
echo '{[' >$config
expect_kubelet_fails 'failed to load Kubelet config file'
mv $config.good $config

step "the unit's own PATH and ExecStartPre="
override kubelet.service '[Service]' 'Environment=PATH=/opt/one:/usr/sbin:/usr/bin' 'ExecStartPre=/bin/touch /run/own-hook'
must 'the kubelet comes up' restart_kubelet
expect 'its other ExecStartPre= ran' test -e /run/own-hook
expect_eq 'the link comes first' "$links:/opt/one:/usr/sbin:/usr/bin" "$(kubelet_env PATH)"

step 'later edits of PATH'
override kubelet.service '[Service]' 'Environment=PATH=/opt/two:/usr/sbin:/usr/bin'
expect 'the kubelet comes up' restart_kubelet
expect_eq 'one in the unit takes effect' "$links:/opt/two:/usr/sbin:/usr/bin" "$(kubelet_env PATH)"
echo 'PATH=/opt/three:/usr/sbin:/usr/bin' >/etc/default/kubelet
expect 'the kubelet comes up' restart_kubelet
expect_eq 'one in an EnvironmentFile= takes effect' "$links:/opt/three:/usr/sbin:/usr/bin" "$(kubelet_env PATH)"
rm /etc/default/kubelet
expect_new_pod first

step 'an edit that systemd has not loaded'
override kubelet.service '[Service]' "Environment=\"KUBELET_EXTRA_ARGS='--cgroup-root=/a b'\""
echo '[Service]' >/etc/systemd/system/kubelet.service.d/override.conf
printf '%s\n' "# systemd 252 takes the next line for part of this comment: \\" KUBELET_EXTRA_ARGS=--cgroup-root=/c >/etc/default/kubelet
for user in 0 65534; do
  expect_eq "check as user $user sees the loaded flag" '/a b' \
    "$(setpriv --reuid $user kubelet-guard check --output json | jq -r .kubelet.cgroup_root)"
done
rm /etc/default/kubelet

step 'a short start timeout, while another repair runs'
override kubelet.service '[Service]' TimeoutStartSec=15
exec {lock}</run/kubelet-guard/lock && flock $lock
expect 'the kubelet comes up' restart_kubelet
expect_hook_said 'another repair is still running'
exec {lock}<&-

step 'a leak in report mode'
healthy=$(cgroup_mounts)
leak_tree /run/leaked/rootfs/sys/fs/cgroup
leaked=$(cgroup_mounts)
echo KUBELET_GUARD_MODE=report >/etc/default/kubelet-guard
expect_kubelet_fails "$NO_POD_ROOT"
expect_hook_said /run/leaked
expect_eq 'nothing is unmounted' "$leaked" "$(cgroup_mounts)"
rm /etc/default/kubelet-guard

step 'a leak, in a unit with PrivateTmp=yes'
override kubelet.service '[Service]' PrivateTmp=yes
expect_kubelet_fails "$NO_POD_ROOT"
hook_log >/out/sandboxed.hook.txt
expect_hook_said 'PrivateTmp|sandbox'
expect_eq "the node's mounts are as they were" "$leaked" "$(cgroup_mounts)"

step 'fix from outside the sandbox'
expect 'it passes' kubelet-guard fix
expect_eq 'the leak is gone' "$healthy" "$(cgroup_mounts)"
expect_pods_survive_restart

step 'a kubelet that refuses cgroup v1'
systemctl stop kubelet
override kubelet.service '[Service]'
install_kubelet 1.31.4 cgroupfs --fail-cgroupv1
expect_kubelet_fails 'not run on a host using cgroup v1'
expect_hook_said '^ok: '
override kubelet.service '[Service]' Restart=always RestartSec=2
systemctl restart kubelet
named() { matches "$(journalctl -q -o cat -t kubelet-guard)" 'it refuses cgroup v1'; }
expect 'the guard names the cause when systemd restarts it' wait_for "$MAX_WAIT" named
systemctl stop kubelet
