# shellcheck shell=bash
# Runs on the lab node: a stack too deep for the host.

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

milliseconds() {
  local start=${EPOCHREALTIME/./}
  "$@" >/dev/null 2>&1
  echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x

# report WHAT OURS PEER
report() { echo "fix of a stack of 2 x 16,384, $1: $2 ms, cat $3 ms: $(($2 * 100 / $3))% (target: 130%)"; }

# The host's speed can change within a round, so one is not enough.
rounds=3 all_ours=0 all_peers=0
for ((round = 1; round <= rounds; round++)); do
  build_stack 14
  peer=$(milliseconds cat /proc/self/mountinfo)
  ours=$(milliseconds kubelet-guard fix --timeout 0)
  [[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
  report "round $round" "$ours" "$peer"
  ((all_ours += ours, all_peers += peer))
done
report 'the mean' $((all_ours / rounds)) $((all_peers / rounds))
