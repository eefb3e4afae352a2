# shellcheck shell=sh disable=SC2154
# Reloads systemd if a unit changed. Starts and enables nothing.

systemd_runs || exit 0

changed=false
for unit in $units; do
  old=$state/units/$unit new=$unit_directory/$unit
  [ -e "$old" ] || continue
  if [ "$(cat "$old")" = "$(cat "$new")" ]; then
    # A new time alone would have systemd ask for a reload.
    touch -r "$old" "$new"
  else
    changed=true
  fi
done

if $changed; then reload_or_say "the hook and the units of this package are not in effect yet"; fi
# A watcher that runs would keep the old binary.
if systemctl -q is-active kubelet-guard-watch.service; then systemctl --no-block try-restart kubelet-guard-watch.service || true; fi
rm -rf "$state"
