# shellcheck shell=bash
# The random mount trees of tests/kernel, on the guest's older kernel. TREES and SEED choose them.
# cgroup: v2
# before: cp "$(cargo test --locked --test kernel --no-run --message-format json | grep -o '/[^"]*/deps/kernel-[0-9a-f]*"' | tail -n 1 | tr -d '"')" "$CASE_IN/kernel-tests";
# before: echo "TREES=${TREES:-100} SEED=${SEED:-0}" >"$CASE_IN/settings"
# timeout: 2400

read -ra settings </opt/lab/settings
step "${settings[*]} on Linux $(uname -r)"
env CI=true GUARD_BINARY=/opt/lab/stage/usr/bin/kubelet-guard "${settings[@]}" \
  /opt/lab/kernel-tests trees:: >/out/trees.txt 2>&1
expect_eq "fix removed what it planned and nothing else" 0 $?
expect "the trees were grown" grep ' trees from seed ' /out/trees.txt
grep -a -e ' trees from seed ' -e 'seeds failed' /out/trees.txt
