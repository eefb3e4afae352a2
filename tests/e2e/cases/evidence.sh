# shellcheck shell=bash
# `explain` blames nothing in the journal of a healthy start, on any kubelet. A launcher that is up
# without its kubelet is an error.
#
# cgroup: hybrid
# kubelets: 1.17.5 1.18.8 1.23.6 1.25.3 1.29.4 1.34.3
# files: files/launcher

start_runtime cgroupfs
install_guard_binary
hurry_kubelet

# unit_journal_after CURSOR [OPTION]...
unit_journal_after() { journalctl --sync && journalctl -q -u kubelet --after-cursor "$@"; }
journal_end() { journalctl --sync && journalctl -q -n 1 -o json | jq -r .__CURSOR; }

# explain_says FILE: the ids of the checks that it names, and its exit status.
explain_says() { { kubelet-guard explain - <"$1" 2>/dev/null; echo "status=$?"; } | tee "$1.explained" | grep -oE '^(status=.*|[a-z-]+  )' | xargs; }

step 'a launcher whose kubelet exits at each start'
install_kubelet 1.34.3 cgroupfs
put /etc/rancher/rke2/config.yaml ''
broken=/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/99-broken.conf
put $broken 'apiVersion: kubelet.config.k8s.io/v1beta1' 'kind: KubeletConfiguration' 'featureGates: {NoSuchGate: true}'
with_own_runtime rke2-agent '/usr/local/bin/rke2 agent' /run/k3s/containerd/containerd.sock
systemctl -q disable kubelet
systemctl start rke2-agent
must 'its kubelet fails' wait_for "$MAX_WAIT" kubelet_said NoSuchGate
save_report young --only kubelet-unit
expect 'at first that is no error' reported young '.kubelet.launcher == "rke2" and .findings == []'
# The launcher grows old while the other kubelets run.
launcher=$(systemctl show -P MainPID rke2-agent)
kill -STOP "$launcher"

UNIT=kubelet
for version in 1.17.5 1.18.8 1.23.6 1.25.3 1.29.4 1.34.3; do
  step "a healthy start of $version"
  install_kubelet $version cgroupfs --v=2 --vmodule=kubelet=4
  install_guard
  start=$(journal_end)
  must 'the kubelet starts' restart_kubelet
  add_pod first
  must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
  expect 'it does its housekeeping' await_housekeeping
  for format in short cat; do
    unit_journal_after "$start" -o $format >/out/$version.$format.txt
    expect_eq "explain names no check for its $(wc -l </out/$version.$format.txt) lines, in the format $format" \
      status=1 "$(explain_says /out/$version.$format.txt)" || cat /out/$version.$format.txt.explained
  done

  remove_hook
  install_kubelet $version cgroupfs --no-such-flag
  expect_kubelet_fails 'unknown flag'
  unit_journal_after "$start" >/out/$version.failed.txt
  expect 'it names one once a failed start follows' matches "$(explain_says /out/$version.failed.txt)" 'kubelet-settings.* status=0'
done
expect "the healthy journals have cAdvisor's false alarm" \
  grep -l 'Registration of the crio container factory failed' /out/*.cat.txt

step 'the launcher, minutes later'
systemctl -q disable kubelet && systemctl reset-failed kubelet
# shellcheck disable=SC2034 # The functions of guest.sh read it.
UNIT=rke2-agent
kill -CONT "$launcher"
is_old() { (($(ps -o etimes= -p "$launcher") > 125)); }
must 'it has been up for two minutes' wait_for "$MAX_WAIT" is_old
expect_eq 'systemd sees nothing wrong' 'active 0' "$(systemctl show -P ActiveState rke2-agent) $(systemctl show -P NRestarts rke2-agent)"
expect 'check fails' not save_report down
expect 'it says that the kubelet is down' has_cause down launcher-without-kubelet error
expect 'and not that it runs' reported down '.kubelet.running == false'

step 'once its kubelet starts'
rm $broken
must 'the launcher brings it up' wait_for "$MAX_WAIT" kubelet_said 'Starting Kubelet Plugin Manager'
expect 'check passes' save_report up
expect 'it says that the kubelet runs' reported up '.kubelet.running'
expect 'on evidence' ended up kubelet-unit passed
