# shellcheck shell=bash
# On a stack that takes seconds to read, beside a systemd that is reading it too, the repair costs
# one read of the table.
#
# cgroup: v2
# kubelets: 1.34.3
# files: ../../bench/stack.sh

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

# traced NAME COMMAND...: writes to /out/NAME.strace what COMMAND and its children run, open and unmount.
traced() { strace -f --seccomp-bpf -qq -e trace=execve,open,openat,umount2 -o "/out/$1.strace" "${@:2}"; }

# reads_before_the_repair NAME
reads_before_the_repair() { sed '/umount2(/q' "/out/$1.strace" | grep -c '/self/mountinfo"'; }

prepare_node 1.34.3 systemd

step 'without the guard'
traced version kubelet --version
expect 'the kubelet reads the table even for its version' test "$(reads_before_the_repair version)" -ge 1
build_stack 13
expect_eq 'the stack is 2 x 8,192' 16384 "$(stacked_mounts)"

step 'fix'
# Sets systemd reading.
mount --no-mtab --no-canonicalize -o remount -t tmpfs run /tmp/stack/run
traced fix kubelet-guard fix --timeout 0 --log debug --output json >/out/fix.json 2>/out/fix.txt
expect_eq 'it succeeds' 0 $?
expect_eq 'the stack is collapsed' 2 "$(stacked_mounts)"
expect_eq 'the table was opened once before' 1 "$(reads_before_the_repair fix)"
expect_eq 'and read once' 1 "$(sed '/ unmounting /q' /out/fix.txt | grep -c 'mounts from /proc/self/')"
expect_eq 'no check is left unknown' '[]' "$(jq -c '[.findings[] | select(.severity == "unknown")]' /out/fix.json)"
expect_eq "the kubelet's version is known" 1.34.3 "$(jq -r .kubelet.version /out/fix.json)"
expect 'the kubelet comes up' restart_kubelet
