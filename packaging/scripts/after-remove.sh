# shellcheck shell=sh disable=SC2154
# Unloads the drop-in. Where systemd may not be reloaded, leaves it something harmless to call.

leave_stand_in() {
  cat >"$binary.new" <<'SCRIPT'
#!/bin/sh
# Stand-in for the removed kubelet-guard, which the loaded kubelet.service may still call.
# It is deleted at the next boot, and may be deleted after a systemctl daemon-reload.
case " $* " in *' reset-path '* | *' --pre-start '*) exit 0 ;; esac
echo 'kubelet-guard has been removed' >&2
exit 127
SCRIPT
  chmod 755 "$binary.new"
  mv -f "$binary.new" "$binary"
}

# It looks before it deletes, since a real binary may have been installed there by then.
leave_sweeper() {
  cat >"$sweeper" <<UNIT
[Unit]
Description=Delete the stand-in for the removed kubelet-guard

[Service]
Type=oneshot
ExecStart=-/bin/sh -c "grep -qs '^# Stand-in for the removed' $binary && rm $binary"
ExecStart=/bin/rm -f $sweeper $sweeper_link
UNIT
  mkdir -p "$(dirname "$sweeper_link")"
  ln -sf "$sweeper" "$sweeper_link"
}

[ "$1" != purge ] || rm -rf "${DPKG_ROOT:-}/var/lib/kubelet-guard"
case $1 in remove | 0) ;; *) exit 0 ;; esac
systemd_runs || exit 0

umask 022
# It would pin the kubelet's PATH for as long as the drop-in is loaded.
rm -f /run/kubelet-guard/kubelet.env
if may_reload; then systemctl daemon-reload || true; fi
if kubelet_calls_guard; then
  leave_stand_in
  leave_sweeper
  echo "kubelet-guard: systemd was not reloaded, so a stand-in stays at $binary until the next boot"
fi
finish
