# shellcheck shell=sh disable=SC2154
# Stops the timer and the watcher.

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
