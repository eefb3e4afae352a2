# shellcheck shell=bash
# However the hook is broken, the kubelet starts. Only a verdict of harm holds it back.
#
# cgroup: v2
# kubelets: 1.25.3 1.34.3
# also: debian-11/v2/1.25.3 debian-14/v2

guard=/usr/bin/kubelet-guard
settings=/etc/default/kubelet-guard

expect_start() { expect 'the kubelet comes up' restart_kubelet || kubelet_log | tail -n 8 | cut -c1-300; }

expect_unchecked_start() {
  expect_start
  expect 'the journal says that it is unchecked' wait_for 20 kubelet_said 'starts unchecked'
}

expect_prompt_stop() {
  journalctl --sync
  expect 'systemd did not have to kill the hook' not matches "$(journalctl -q -o cat -u kubelet)" 'stop-sigterm. timed out'
  expect 'no kubelet runs' not pgrep -x kubelet
}

replace_guard() { rm -f $guard && cat >$guard && chmod +x $guard; }

start_node "${VARIANT:-1.34.3}" systemd
install_guard
pods=$(pod_pids)

step 'the binary is missing'
expect_start
rm $guard
expect_unchecked_start
expect 'no PATH is left from the last start' test ! -e /run/kubelet-guard/kubelet.env

step 'it is truncated'
head -c 4096 "$STAGE$guard" | replace_guard
expect_unchecked_start

step 'it is killed'
printf '#!/bin/sh\nkill -KILL $$\n' | replace_guard
expect_unchecked_start

step "an earlier start's verdict is left, and cannot be removed"
mkdir -p /run/kubelet-guard
echo hold >/run/kubelet-guard/kubelet.service.verdict
mount --bind -o ro /run/kubelet-guard /run/kubelet-guard
# As under systemd 219.
override kubelet.service '[Service]' UnsetEnvironment=INVOCATION_ID
expect_unchecked_start
override kubelet.service '[Service]'

step 'the verdict cannot be written'
replace_guard <"$STAGE$guard"
expect_start
expect_hook_said 'cannot write'
umount /run/kubelet-guard

step 'SystemCallFilter= kills it'
# The guard asks for the mount id, and the kubelet has no use for that call.
override kubelet.service '[Service]' 'SystemCallFilter=~statx'
expect_start
expect 'the filter did kill something' kubelet_said 'starts unchecked|status=31/SYS'

step 'RootDirectory= has neither the guard nor a shell'
mkdir -p /var/jail
cp /bin/busybox /var/jail/sleep
override kubelet.service '[Service]' RootDirectory=/var/jail ExecStart= 'ExecStart=/sleep 3600'
expect 'the unit starts' systemctl restart kubelet
expect 'its program runs' wait_for 20 pgrep -xf '/sleep 3600'
named() { matches "$(journalctl -q -o cat -n 10)" "$guard( missing|': No such file)"; }
expect 'the journal names the guard' wait_for 20 named
override kubelet.service '[Service]'

step "the kubelet's binary is being replaced, under Restart=on-failure"
override kubelet.service '[Service]' Restart=on-failure RestartSec=1
kubelet=$(readlink "/proc/$(wait_for 20 restart_kubelet >/dev/null && systemctl show -P MainPID kubelet)/exe")
systemctl stop kubelet
mount --bind /dev/null "$kubelet"
systemctl start kubelet
is_retried() { (($(systemctl show -P NRestarts kubelet) > 0)); }
expect 'systemd tries it again' wait_for "$MAX_WAIT" is_retried
umount "$kubelet"
expect 'and it comes up by itself' wait_for "$MAX_WAIT" pgrep -x kubelet
override kubelet.service '[Service]'

step 'the settings file blocks'
rm $settings && mkfifo $settings
expect_start
expect_hook_said 'named pipe'

step 'it never ends'
ln -sf /dev/zero $settings
expect_start
expect_hook_said 'limit of 1 MiB'
rm $settings

step 'a stray that cannot go'
systemctl stop kubelet
mkdir -p "$STRAY/child"
expect_held_back
expect_hook_said "$STRAY"

step 'the guard is killed while it waits'
pkill -KILL -f 'kubelet-guard fix .*--wait'
shell_holds() { (($(kubelet_log | grep -c 'kubelet-guard holds the kubelet back') >= 2)); }
expect 'the shell waits in its place' wait_for "$MAX_WAIT" shell_holds
expect 'no kubelet runs' not pgrep -x kubelet

step 'a start that is held back is stopped'
systemctl stop kubelet
expect_held_back
systemctl stop kubelet
expect_prompt_stop

step 'the start times out'
override kubelet.service '[Service]' TimeoutStartSec=20 Restart=no
expect 'the start fails' not systemctl start kubelet
expect_prompt_stop
override kubelet.service '[Service]'

step 'the verdict cannot be written'
mount --bind -o ro /run/kubelet-guard /run/kubelet-guard
expect_held_back
umount /run/kubelet-guard

step 'fixed'
rmdir "$STRAY/child"
expect_released "$pods"
