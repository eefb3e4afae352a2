# shellcheck shell=bash
# Brings a node up, and asserts on its kubelet, pods and mounts.

# Upper bound of every wait. Emulated guests on a busy machine are many times slower than usual.
MAX_WAIT=240

# prepare_node VERSION DRIVER: a runtime, and a kubelet that has not started yet and will log each
# round of housekeeping.
prepare_node() {
  start_runtime "$2"
  install_guard_binary
  install_kubelet "$1" "$2" --vmodule=kubelet=4,kubelet_pods=3
}

# start_node VERSION DRIVER: an unguarded kubelet with one running pod.
start_node() {
  step "kubelet $1, $2 driver, cgroup $CGROUP"
  prepare_node "$1" "$2"
  add_pod first
  must 'the kubelet starts' restart_kubelet
  must 'a pod runs' wait_for $MAX_WAIT pods_running 1
}

# hurry_kubelet: Go's garbage collector is slow under emulation, and a short case can do without it.
hurry_kubelet() { echo GOGC=off >>/etc/default/kubelet; }

# restart_containers_at_once: no back-off, for kubelets from 1.32 on.
restart_containers_at_once() {
  printf '%s\n' 'featureGates: {KubeletCrashLoopBackOffMax: true}' \
    'crashLoopBackOff: {maxContainerRestartPeriod: 1s}' >>/var/lib/kubelet/config.yaml
}

kubelet_active() { systemctl -q is-active kubelet; }

housekept() { (($(kubelet_log | grep -acE 'SyncLoop \(housekeeping\)"?$') >= 2)); }

# Housekeeping is when the kubelet kills what it takes for orphans. The second round starts only
# after the first has ended.
await_housekeeping() { wait_for $MAX_WAIT housekept; }

# expect_kubelet_fails PATTERN: a restarted kubelet runs, and exits with this error.
expect_kubelet_fails() {
  expect 'the kubelet fails' not restart_kubelet
  expect "it says: $1" kubelet_said "$1" || kubelet_log | tail -n 5 | cut -c1-300
}

# expect_pods_survive_restart: the kubelet comes up and no sandbox or container is replaced.
expect_pods_survive_restart() {
  local before
  before=$(pod_pids)
  must 'pods run before the restart' test -n "$before"
  if ! expect 'the kubelet comes up' restart_kubelet; then
    hook_log
    return 1
  fi
  expect 'it does its housekeeping' await_housekeeping
  expect_eq 'running pods keep their process ids' "$before" "$(pod_pids)"
}

all_gone() {
  local pid
  for pid; do [[ ! -d /proc/$pid ]] || return 1; done
}

expect_pods_killed_at_restart() {
  local before
  read -ra before <<<"$(pod_pids)"
  must 'pods run before the restart' test ${#before[@]} -gt 0
  expect 'the kubelet comes up' restart_kubelet
  expect 'every pod is killed' wait_for $MAX_WAIT all_gone "${before[@]}"
}

# expect_pods_die_at_restart: the kubelet comes up, kills every pod, and starts them afresh.
expect_pods_die_at_restart() {
  local pods=$(($(pod_pids | wc -w) / 2))
  expect_pods_killed_at_restart
  must 'the pods start again' wait_for $MAX_WAIT pods_running $pods
}

# expect_new_pod NAME
expect_new_pod() {
  local running
  running=$(pod_pids | wc -w)
  add_pod "$1"
  expect 'a new pod starts' wait_for $MAX_WAIT pods_running $((running / 2 + 1))
}

# expect_held_back: the unit's start waits in the hook, look after look, and no kubelet runs.
expect_held_back() {
  systemctl reset-failed kubelet 2>/dev/null
  systemctl restart --no-block kubelet
  expect 'the hook looks again and again' wait_for $MAX_WAIT has_held_twice
  expect_eq 'the start is waiting' start-pre "$(systemctl show -p SubState --value kubelet)"
  expect 'no kubelet runs' not pgrep -x kubelet
}

has_held_twice() { (($(hook_log | grep -c 'holding the kubelet back') >= 2)); }

# expect_released PIDS: the start that was waiting goes on by itself, and the pods keep these ids.
expect_released() {
  expect 'the waiting start goes on' wait_for $MAX_WAIT kubelet_active
  expect 'the kubelet does its housekeeping' await_housekeeping
  expect_eq 'running pods keep their process ids' "$1" "$(pod_pids)"
}

# expect_hook_said PATTERN. The journal may lag behind the process that wrote to it.
expect_hook_said() { expect "the guard says: $1" wait_for 20 hook_said "$1" || hook_log; }

hook_said() { matches "$(hook_log)" "$1"; }

# cgroup_mounts [PID]: id, root and path of each cgroup mount, and of the tmpfs that holds them.
cgroup_mounts() { awk '/ - cgroup2? / || $5 ~ /\/sys\/fs\/cgroup$/ {print $1, $4, $5}' "/proc/${1:-1}/mountinfo"; }

# kubelet_env NAME: that variable in the running kubelet.
kubelet_env() { tr '\0' '\n' <"/proc/$(systemctl show -P MainPID kubelet)/environ" | sed -n "s/^$1=//p"; }

# override UNIT LINE...: replaces the operator's own drop-in for UNIT.
override() {
  local folder=/etc/systemd/system/$1.d
  shift
  mkdir -p "$folder"
  printf '%s\n' "$@" >"$folder/override.conf"
  systemctl daemon-reload
}
