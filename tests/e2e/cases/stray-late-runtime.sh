# shellcheck shell=bash
# The kubelet is configured for cgroupfs but takes the systemd driver from containerd 2, which comes
# up between the guard and the kubelet. Only the running pods tell the guard that a stray is fatal.
#
# cgroup: v2
# kubelets: 1.34.3
# before: cp "$(matrix/find-containerd-2)"/containerd* "$CASE_IN"

systemctl stop containerd
cp /opt/lab/containerd* /usr/bin/
prepare_node 1.34.3 systemd
sed -i 's/^cgroupDriver:.*/cgroupDriver: cgroupfs/' /var/lib/kubelet/config.yaml
printf '%s\n' '[Service]' 'ExecStartPre=systemctl start containerd' \
  >/etc/systemd/system/kubelet.service.d/zzz-after-the-guard.conf
systemctl daemon-reload
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
must 'it runs in a slice' grep -q kubepods.slice "/proc/$(pgrep -oxf 'sleep 86400')/cgroup"

step 'without the guard'
systemctl stop kubelet containerd
mkdir "$STRAY"
capture stray
expect 'check foresees the harm' reported stray 'any(.findings[]; .cause == "stray-cgroup" and .harm)'
expect_pods_die_at_restart

step 'with the guard'
install_guard
systemctl stop kubelet containerd
mkdir "$STRAY"
expect_pods_survive_restart
expect_hook_said "^fixed error: $STRAY"

step 'with no stray'
systemctl stop kubelet containerd
expect_pods_survive_restart
expect_hook_said '^ok: '
