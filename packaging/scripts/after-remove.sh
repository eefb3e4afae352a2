# shellcheck shell=sh disable=SC2154
# Unloads the drop-in.

[ "$1" != purge ] || rm -rf "${DPKG_ROOT:-}/var/lib/kubelet-guard"
case $1 in remove | 0) ;; *) exit 0 ;; esac
systemd_runs || exit 0

# While the drop-in is loaded, these would pin the kubelet's PATH, or hold a start that is waiting.
rm -f /run/kubelet-guard/kubelet.env /run/kubelet-guard/*.verdict
reload_or_say 'each start of the kubelet logs that the guard is missing, and goes on'
rm -rf "$state"
