# shellcheck shell=bash
# A node's life under the real kubeadm, with the deb installed first and the timer running: init, an
# upgrade, a reboot and a reset. No step gives a false finding, a wrong `ok` or a delay.
#
# kubelets: 1.33.4 1.34.3
# files: files/kubeadm.yaml
# before: files/build-kubeadm-images 1.33.4 1.34.3 && ../../packaging/e2e/build-releases deb
# reboots: yes
# timeout: 3600

old=1.33.4 new=1.34.3
export KUBECONFIG=/etc/kubernetes/admin.conf
# Go's garbage collector is slow under emulation.
export GOGC=400

# run_kubeadm VERSION COMMAND...
run_kubeadm() { "/opt/lab/$1/kubeadm" "${@:2}" >"/out/kubeadm-$2.txt" 2>&1 || { tail -n 30 "/out/kubeadm-$2.txt" && false; }; }

api() { /opt/lab/$new/kubectl get --raw "$1"; }

node_is_ready_at() {
  sleep 4
  api /api/v1/nodes/node | jq -e --arg version "v$1" \
    '.status | .nodeInfo.kubeletVersion == $version and any(.conditions[]; .type == "Ready" and .status == "True")'
}

# As Kubernetes' own packages have them.
install_kubelet_package() {
  put_kubelet_on_disk $old
  mkdir -p /etc/kubernetes/manifests /var/lib/kubelet
  cat >/usr/lib/systemd/system/kubelet.service <<'UNIT'
[Unit]
Wants=network-online.target
After=network-online.target
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=10
[Install]
WantedBy=multi-user.target
UNIT
  cat >/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf <<'UNIT'
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
UNIT
  echo GOGC=$GOGC >/etc/default/kubelet
  systemctl -q enable --now kubelet
}

# The lab's etcd is older than /livez and /readyz. A slow answer must not get a container killed.
write_patches() {
  local name
  mkdir /etc/kubeadm-patches
  for name in etcd kube-{apiserver,controller-manager,scheduler}; do
    jq -n --arg name "$name" '{spec: {containers: [{name: $name, env: [{name: "GOGC", value: env.GOGC}],
      livenessProbe: null, startupProbe: null} + if $name == "etcd" then {readinessProbe: null} else {} end]}}' \
      >"/etc/kubeadm-patches/$name.json"
  done
}

import_images() { ctr -n k8s.io images import "/opt/lab/$1/images.tar"; }
has_restarted() { (($(systemctl show -P NRestarts kubelet) >= $1)); }
has_no_fault() { reported "$1" 'all(.findings[]; .severity != "error" and .severity != "warning")'; }

# expect_healthy NAME VERSION
expect_healthy() {
  expect "the node is ready, at $2" wait_for $((2 * MAX_WAIT)) node_is_ready_at "$2"
  wait_for "$MAX_WAIT" is_conclusive "$1"
  expect 'check finds nothing' reported "$1" '.findings == [] and .actions == []'
  expect 'it has tried the kubelet' ended "$1" kubelet-settings passed
  expect 'it sees that kubelet, and the hook' reported "$1" ".kubelet | .running and .version == \"$2\" and .hook.loaded"
  expect 'check --reboot passes' kubelet-guard check --reboot
}

# expect_not_joined NAME: the kubelet exits every ten seconds, as it is meant to.
expect_not_joined() {
  must 'the kubelet keeps restarting' wait_for "$MAX_WAIT" has_restarted 3
  expect 'check passes' save_report "$1"
  expect 'it finds no fault' has_no_fault "$1"
  expect 'it says why the kubelet is down' has_cause "$1" yet-to-join
  expect 'and does not say ok' matches "$(kubelet-guard check | tail -n 1)" '^inconclusive: '
}

# What the hook and the timer have logged in this boot, and how long each start has waited for the hook.
expect_quiet_guard() {
  journalctl --sync
  expect_eq 'the hook and the timer have logged no fault' '' "$(journalctl -q -o cat -t kubelet-guard -p warning)"
  expect 'no start was held back, went unchecked or was taken for a crash loop' \
    not matches "$(journalctl -q -o cat -u kubelet)" 'the kubelet back|starts unchecked|keeps restarting: '
  journalctl -q -o json -t systemd -u kubelet | jq -rs '
    map(select(.JOB_TYPE == "start") | {job: .JOB_ID, time: (.__MONOTONIC_TIMESTAMP | tonumber)}) | group_by(.job) |
    map((.[-1].time - .[0].time) / 1e5 | round / 10) | "seconds from each start to the kubelet: \(join(" "))"'
}

install_and_upgrade() {
  step 'the deb, before the kubelet'
  must 'it installs' dpkg --install /opt/lab/release-1.deb
  override kubelet-guard.timer '[Timer]' OnUnitInactiveSec=30
  systemctl -q enable --now kubelet-guard.timer
  start_runtime systemd
  keep_address
  echo 'net.ipv4.ip_forward = 1' >/etc/sysctl.d/kubernetes.conf && sysctl -q --system
  save_report no-kubelet
  expect 'check finds no fault' has_no_fault no-kubelet
  expect 'and does not say that a kubelet runs' reported no-kubelet '.kubelet.running != true'

  step 'the kubelet, before kubeadm init'
  install_kubelet_package
  must 'the images are imported' import_images $old
  expect_not_joined before-init

  step "kubeadm init $old"
  write_patches
  must 'it succeeds' run_kubeadm $old init --config /opt/lab/kubeadm.yaml
  expect_healthy joined $old

  step "before the upgrade to $new"
  wait_for "$MAX_WAIT" is_conclusive new-binary --kubelet-binary /opt/kubelet/$new
  expect 'the new kubelet would start' ended new-binary kubelet-settings passed
  expect 'and nothing else is found' reported new-binary ".findings == [] and .kubelet.version == \"$new\""
  expect_trial_passes old-flag --kubelet-arg=--register-schedulable=true
  expect_trial_refuses removed-flag refused-unknown-flag --kubelet-arg=--register-schedulable=true --kubelet-binary /opt/kubelet/$new

  step "kubeadm upgrade apply $new"
  must 'the images are imported' import_images $new
  must 'it succeeds' run_kubeadm $new upgrade apply --config /opt/lab/kubeadm.yaml
  expect_eq 'the API server is the new one' v$new "$(api /version | jq -r .gitVersion)"
  expect_healthy control-plane-upgraded $old
  put_kubelet_on_disk $new
  must 'the new kubelet starts' restart_kubelet
  expect_healthy upgraded $new
  expect_quiet_guard
  reboot_into rebooted
}

come_back_and_reset() {
  step 'after the reboot'
  # The lab masks timers.target.
  systemctl start kubelet-guard.timer
  expect_healthy rebooted $new
  expect_no_fault_at_the_boot

  step 'kubeadm reset'
  must 'it succeeds' run_kubeadm $new reset --force
  expect 'check passes' save_report reset
  expect 'it finds no fault' has_no_fault reset
  expect 'and does not say that a kubelet runs' reported reset '.kubelet.running != true'
  systemctl start kubelet
  expect_not_joined after-reset
  expect_quiet_guard
  expect_eq 'the guard has never had anything to repair' '{}' "$(kubelet-guard history --output json | jq -c .totals)"
}

case $(stage) in
  start) install_and_upgrade ;;
  rebooted) come_back_and_reset ;;
esac
