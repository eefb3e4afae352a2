# shellcheck shell=bash
# One plain `fix` clears a stack of 2 x 16,384 beside a stock server's hardened services, and says
# how far it is. Ctrl-C ends it, and a unit that waits for it gets it back in time.
#
# cgroup: v2
# kubelets: 1.34.3
# files: ../../bench/stack.sh
# timeout: 2400

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

mounts_in() { grep -cE ' /tmp/stack/(token|run/sa) ' "/proc/$(systemctl show -P MainPID "$1")/mountinfo"; }

install_kubelet 1.34.3 systemd
install_guard_binary
# Each start of these would copy the stack and remount every layer, which takes both emulated cores.
systemctl stop hardened-23 hardened-37
must 'timesyncd runs' wait_for 60 systemctl -q is-active systemd-timesyncd

step 'a unit waits for a plain fix'
systemd-run -q --wait --unit waits -p Type=oneshot kubelet-guard fix --only mount-stack --log debug
expect 'it keeps its deadline' matches "$(journalctl -q -o cat -u waits)" 'this run may take [0-9]+ s'
expect "an operator's has none" not matches "$(kubelet-guard fix --only mount-stack --log debug 2>&1)" 'this run may take'

step 'the stack'
build_stack 14
echo 'the token' >/tmp/stack/token/token

step 'Ctrl-C'
timeout --preserve-status --signal INT 5 kubelet-guard fix >/dev/null 2>&1
expect_eq 'it ends by the signal' 130 $?

step 'fix'
began=$SECONDS
kubelet-guard fix >/out/fix.txt 2>/out/fix.log
echo "fix took $((SECONDS - began)) s"
cat /out/fix.log /out/fix.txt
expect 'it reports the whole stack as fixed' grep -qE '^fixed warning: 16384 mounts' /out/fix.txt
expect 'it says how far it is' grep -qE 'reading the mount tables of [0-9]+ namespaces \([0-9]+% done, about .* left\)' /out/fix.log
expect_eq 'the stack is collapsed' 2 "$(stacked_mounts)"
expect_eq "and so is logind's copy" 2 "$(mounts_in systemd-logind)"
expect_eq 'the volume is still there' 'the token' "$(cat /tmp/stack/run/sa/token)"
