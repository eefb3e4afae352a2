# shellcheck shell=bash
# In the guest, a package's life on a node. The case defines `install_release N`, `purge`,
# `verify_files` and $SETTINGS.

: "${SETTINGS:?}"

# systemd runs its generators at every reload.
count_reloads() {
  mkdir -p /run/systemd/system-generators
  printf '#!/bin/sh\necho >>/run/reloads\n' >/run/systemd/system-generators/count-reloads
  chmod +x /run/systemd/system-generators/count-reloads
}

# expect_reloads N COMMAND...: COMMAND succeeds, and reloads systemd N times.
expect_reloads() {
  local wanted=$1
  shift
  : >/run/reloads
  must "$*" "$@"
  expect_eq "reloads: $wanted" "$wanted" "$(wc -l </run/reloads)"
}

processes() { echo "$(systemctl show -P MainPID kubelet) $(pod_pids)"; }

# expect_quietly N COMMAND...: as expect_reloads, and nothing restarts.
expect_quietly() {
  local before
  before=$(processes)
  expect_reloads "$@"
  expect_eq 'the kubelet and the pods keep their process ids' "$before" "$(processes)"
}

expect_kubelet_starts() { expect 'the kubelet starts' restart_kubelet; }
is_hooked() { matches "$(systemctl show -P ExecStartPre kubelet)" kubelet-guard; }
check_says_of_the_hook() { kubelet-guard check --output json | jq -e ".kubelet.hook | $1"; }
leftovers() { find /etc /usr/bin /usr/lib/{systemd,kubelet-guard} /usr/share -name '*kubelet-guard*' 2>/dev/null; }

# The packages' scripts find this systemctl first. It restarts the kubelet at the worst moment:
# when the binary has gone and the loaded unit still calls it.
restart_kubelet_during_removal() {
  cat >/usr/sbin/systemctl <<'SCRIPT'
#!/bin/sh
if [ ! -e /usr/bin/kubelet-guard ]; then
  rm /usr/sbin/systemctl
  /usr/bin/systemctl restart kubelet && touch /run/restarted-during-removal
fi
exec /usr/bin/systemctl "$@"
SCRIPT
  chmod +x /usr/sbin/systemctl
}

count_reloads

step 'installed before the kubelet, and after its settings'
mkdir /etc/kubelet-guard.d
echo KUBELET_GUARD_MODE=report >/etc/kubelet-guard.d/rollout.conf
expect_reloads 1 install_release 1
expect 'the settings are in force' matches "$(kubelet-guard check --output json)" '"mode":"report"'
rm /etc/kubelet-guard.d/rollout.conf
expect_eq 'there is still no kubelet unit' not-found "$(systemctl show -P LoadState kubelet)"
start_runtime cgroupfs
install_kubelet 1.18.8 cgroupfs
add_pod first
expect_kubelet_starts
expect_hook_said .
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
pods=$(pod_pids)

step 'purged while the kubelet restarts'
systemctl enable -q --now kubelet-guard.timer
restart_kubelet_during_removal
expect_reloads 1 purge
expect 'the start succeeded' test -e /run/restarted-during-removal
expect 'the hook is unloaded' not is_hooked
expect 'the timer is stopped' not systemctl -q is-active kubelet-guard.timer
expect_eq 'nothing is left' '' "$(leftovers)"
expect_eq 'no unit has failed' '' "$(systemctl list-units --failed --no-legend 'kubelet*')"

step 'installed beside the running kubelet'
expect_quietly 1 install_release 1
expect_eq 'the timer is not enabled' disabled "$(systemctl is-enabled kubelet-guard.timer)"
healthy=$(cgroup_mounts)
leak_tree /run/leaked/rootfs/sys/fs/cgroup
expect 'check finds the leak' matches "$(kubelet-guard check --output npd)" ^cgroup-leak
expect_kubelet_starts
expect_eq 'the leak is gone' "$healthy" "$(cgroup_mounts)"
expect 'the link is first on its PATH' matches "$(kubelet_env PATH)" ^/usr/lib/kubelet-guard/bin:

step 'upgraded, with the same units'
echo KUBELET_GUARD_STACK_DEPTH=32 >>"$SETTINGS"
settings=$(<"$SETTINGS")
systemctl enable -q --now kubelet-guard.timer
expect_quietly 0 install_release 2
expect_eq 'the settings survive' "$settings" "$(<"$SETTINGS")"
expect_eq 'systemd asks for no reload' no "$(systemctl show -P NeedDaemonReload kubelet)"
expect 'the timer stays enabled' systemctl -q is-enabled kubelet-guard.timer
expect 'and active' systemctl -q is-active kubelet-guard.timer
expect_eq 'only the settings differ from the package' "$SETTINGS" "$(verify_files | grep -v '^missing' | grep -o '/.*')"
expect_kubelet_starts

step 'upgraded, with a changed drop-in'
expect_quietly 1 install_release 3
expect 'it is loaded' matches "$(systemctl show -P Environment kubelet)" PACKAGE_RELEASE=3

step 'reloads suppressed: another change of the drop-in'
echo 'KUBELET_GUARD_DAEMON_RELOAD="no" # GPUs' >>"$SETTINGS"
expect_quietly 0 install_release 2
expect_kubelet_starts

step 'reloads suppressed: purged'
expect_quietly 0 purge
expect 'the hook is still loaded' is_hooked
expect_kubelet_starts
expect_eq 'the pods have run throughout' "$pods" "$(pod_pids)"
systemctl daemon-reload
expect_eq 'nothing is left but saved settings' '' "$(leftovers | sed '/\.rpmsave$/d')"

step 'installed on a node with GPUs'
touch /dev/nvidiactl
install_and_keep_words() { install_release 1 >/run/installer-said 2>&1; }
expect_quietly 0 install_and_keep_words
expect 'it says what is left to do' grep -q 'run systemctl daemon-reload' /run/installer-said
expect 'and so does check' check_says_of_the_hook '.loaded == false'
systemctl daemon-reload
expect 'until that is done' check_says_of_the_hook '.loaded and .mode == "repair"'
