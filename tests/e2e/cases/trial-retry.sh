# shellcheck shell=bash
# A crash loop ends by itself after a trial that ran out of time. A first crash costs no trial, and a
# mistyped policy costs no checkpoint.
#
# kubelets: 1.34.3

CHECKPOINT=/var/lib/kubelet/cpu_manager_state
LAST_TRIAL=/run/kubelet-guard/trial.json
has_noted_a_miss() { jq -e '.trial.outcome | has("inconclusive")' $LAST_TRIAL; }
is_up() { kubelet_active && kubelet_said 'Starting Kubelet Plugin Manager'; }
restarts() { systemctl show -P NRestarts kubelet; }
has_restarted() { (($(restarts) > 0)) && is_up; }

prepare_node 1.34.3 systemd
hurry_kubelet

step 'a checkpoint with a bad checksum'
echo '{"policyName":"none","defaultCpuSet":"","checksum":1}' >$CHECKPOINT
expect_kubelet_fails 'checkpoint is corrupted'
install_guard
override kubelet.service '[Unit]' StartLimitIntervalSec=0 '[Service]' Restart=always RestartSec=5
systemctl restart kubelet
# The first trial gets no processor time, as on a node that is overloaded.
deadline=$((SECONDS + MAX_WAIT))
until starved=$(pgrep -x settings-trial) || ((SECONDS > deadline)); do sleep 0.1; done
must 'the first trial is held up' kill -STOP "$starved"
must 'it runs out of time' wait_for "$MAX_WAIT" has_noted_a_miss
expect 'the crash loop ends by itself' wait_for "$MAX_WAIT" is_up
expect 'the file is kept' compgen -G "$CHECKPOINT.refused-*"
echo "after $(restarts) restarts"

step "a healthy kubelet's first crash"
rm -f $LAST_TRIAL
systemctl stop kubelet
must 'the kubelet starts' restart_kubelet
systemctl kill --signal KILL kubelet
expect 'it comes back' wait_for "$MAX_WAIT" has_restarted
expect 'without a trial' test ! -e $LAST_TRIAL

step 'a mistyped policy, with no pod'
override kubelet.service '[Service]'
before=$(stat -c '%n %i' /var/lib/kubelet/*_manager_state)
for typo in 'cpuManagerPolicy: Static' 'memoryManagerPolicy: static'; do
  echo "$typo" >>/var/lib/kubelet/config.yaml
  expect_kubelet_fails 'unknown policy'
  expect_eq "$typo renames nothing" "$before" "$(stat -c '%n %i' /var/lib/kubelet/*_manager_state)"
  sed -i '$d' /var/lib/kubelet/config.yaml
done
