# shellcheck shell=sh disable=SC2154
# Stops the timer and the watcher, and makes a start of the kubelet wait while the binary is missing.

# within SECONDS COMMAND...: waits for COMMAND to succeed.
within() {
  deadline=$(($(cut -d. -f1 /proc/uptime) + $1))
  shift
  until "$@"; do
    [ "$(cut -d. -f1 /proc/uptime)" -lt $deadline ] || return 1
    sleep 0.1
  done
}

gate_is_shut() { systemctl show -p ActiveState "$gate" | grep -q =activating; }
hook_is_idle() { ! systemctl show -p SubState kubelet.service | grep -q =start-pre; }

# dpkg names the action; rpm counts the versions that will be left.
case $1 in remove | 0) ;; *) exit 0 ;; esac

rm -f "${DPKG_ROOT:-}/etc/systemd/system/timers.target.wants/kubelet-guard.timer" \
  "${DPKG_ROOT:-}/etc/systemd/system/multi-user.target.wants/kubelet-guard-watch.service"
systemd_runs || exit 0

for unit in $own_units; do
  systemctl stop "$unit" 2>/dev/null || true
  systemctl reset-failed "$unit" 2>/dev/null || true
done

# rpm takes the settings away before after-remove.sh could read them.
mkdir -p "$state"
may_reload || : >"$state/no-reload"

if kubelet_calls_guard; then
  # A start waits for a unit that is ordered before it. The gate opens by itself if the removal
  # dies. systemd 219 has no --no-block here.
  : >"$state/gate"
  systemd-run --unit="$gate" --description='Removal of kubelet-guard' --service-type=oneshot \
    --property=Before=kubelet.service /bin/sleep 120 </dev/null >/dev/null 2>&1 &
  within 10 gate_is_shut || true
  within 70 hook_is_idle || true
fi
