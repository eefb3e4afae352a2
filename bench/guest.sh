# shellcheck shell=bash
# Runs on the lab node: a stack too deep for the host.

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

# milliseconds COMMAND...: the time that it took, and how much of it was on a processor.
milliseconds() {
  local TIMEFORMAT='%3R %3U %3S' times real user system
  # Each change sets systemd reading the table too, as a crashing pod's mounts do.
  mount --no-mtab --no-canonicalize -o remount -t tmpfs run /tmp/stack/run
  times=$({ time "$@" >/dev/null 2>&1; } 2>&1)
  read -r real user system <<<"${times//./}"
  echo $((10#$real)) $((10#$user + 10#$system))
}

# report WHAT OURS OUR_PROCESSOR_TIME PEER
report() {
  echo "fix of a stack of 2 x 16,384, $1: $2 ms ($3 on a processor), cat $4 ms: $(($2 * 100 / $4))% (target: 130%)"
}

start_runtime systemd
install_kubelet 1.34.3 systemd
tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x

# The host's speed can change within a round, so one is not enough.
rounds=7 all_ours=0 all_busy=0 all_peers=0
for ((round = 1; round <= rounds; round++)); do
  # A second read of a stack can take half as long as the first, so each gets a new one.
  build_stack 14
  read -r peer _ < <(milliseconds cat /proc/self/mountinfo)
  kubelet-guard fix --timeout 0 >/dev/null 2>&1
  build_stack 14
  read -r ours busy < <(milliseconds kubelet-guard fix --timeout 0)
  [[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
  report "round $round" "$ours" "$busy" "$peer"
  ((all_ours += ours, all_busy += busy, all_peers += peer))
done
report 'the mean' $((all_ours / rounds)) $((all_busy / rounds)) $((all_peers / rounds))
