# shellcheck shell=bash
# Runs on the lab node: stacks beside a systemd that is reading the table too.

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
  echo "fix of a stack of $1: $2 ms ($3 on a processor), cat of every table $4 ms: $(($2 * 100 / $4))% (target: 130%)"
}

one_process_of_each_namespace() { lsns --type mnt --noheadings --raw --output PID; }

# measure WHAT DOUBLINGS. The host's speed can change within a round, so one is not enough.
measure() {
  local rounds=3 round tables peer ours busy all_ours=0 all_busy=0 all_peers=0
  mapfile -t tables < <(one_process_of_each_namespace | sed 's|.*|/proc/&/mountinfo|')
  for ((round = 1; round <= rounds; round++)); do
    # A second read of a stack can take half as long as the first, so each gets a new one.
    build_stack "$2"
    read -r peer _ < <(milliseconds cat "${tables[@]}")
    kubelet-guard fix --timeout 0 >/dev/null 2>&1
    build_stack "$2"
    read -r ours busy < <(milliseconds kubelet-guard fix --timeout 0)
    [[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
    report "$1, round $round" "$ours" "$busy" "$peer"
    ((all_ours += ours, all_busy += busy, all_peers += peer))
  done
  report "$1, the mean" $((all_ours / rounds)) $((all_busy / rounds)) $((all_peers / rounds))
}

stop_hardened_services() {
  local pid unit
  for pid in $(one_process_of_each_namespace); do
    unit=$(grep -o '[^/]*\.service' "/proc/$pid/cgroup") || continue
    systemctl mask --quiet --runtime "$unit" && systemctl stop --quiet "$unit"
  done
}

start_runtime systemd
install_kubelet 1.34.3 systemd
tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x

# The kernel takes minutes to print one service's copy of the deeper stack.
measure '2 x 4,096 beside hardened services' 12
stop_hardened_services
measure '2 x 16,384 on the host alone' 14
