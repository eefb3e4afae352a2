# shellcheck shell=bash
# systemd keeps its count of restarts if a crash loop is stopped between two starts, as by `kubeadm join`.
# The start that follows is healthy: it gets no trial and no finding.
#
# kubelets: 1.34.3

restarts() { systemctl show -P NRestarts kubelet; }
awaits_a_third_restart() { (($(restarts) >= 2)) && [[ $(systemctl show -P SubState kubelet) == auto-restart ]]; }

prepare_node 1.34.3 systemd
override kubelet.service '[Unit]' StartLimitIntervalSec=0 '[Service]' Restart=always RestartSec=8
mv /var/lib/kubelet/config.yaml /srv/
systemctl start kubelet
install_guard
must 'the kubelet keeps restarting' wait_for "$MAX_WAIT" awaits_a_third_restart
systemctl stop kubelet
mv /srv/config.yaml /var/lib/kubelet/
systemctl start kubelet
expect 'systemd still counts those restarts' test "$(restarts)" -ge 2
expect_hook_said '^ok: '
expect 'the hook has made no trial' test ! -e /run/kubelet-guard/trial.json
save_report joined --only kubelet-unit
expect 'check finds nothing' reported joined '.findings == []'
