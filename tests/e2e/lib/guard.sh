# shellcheck shell=bash
# Installs the guard under test and reads what it says.

STAGE=/opt/lab/stage
DROP_IN=usr/lib/systemd/system/kubelet.service.d/zz-kubelet-guard.conf

drop_in_of_unit() { echo "${DROP_IN/kubelet.service/$UNIT.service}"; }

# install_guard_binary: everything but the drop-in, so the kubelet stays unguarded.
install_guard_binary() { tar -C $STAGE --exclude="${DROP_IN##*/}" -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x; }

# install_guard: the guard runs before the kubelet from its next start.
install_guard() {
  [[ -e /usr/bin/kubelet-guard ]] || install_guard_binary
  cp "$STAGE/$(drop_in_of_unit)" "/$(drop_in_of_unit)"
  systemctl daemon-reload
}

# remove_hook: the kubelet is unguarded again; the binary stays.
remove_hook() {
  rm -f "/$(drop_in_of_unit)"
  systemctl daemon-reload
}

# hook_log: what the guard logged at the kubelet's last start.
hook_log() {
  journalctl -q -o cat -t kubelet-guard "_SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID "$UNIT")"
}

# capture NAME [-- KUBELET ARG...]: saves the guard's view of the node as /out/NAME.check.{json,txt},
# and a snapshot that the runner replays outside the guest.
capture() {
  local name=/out/$1
  shift
  kubelet-guard snapshot "$@" >"$name.snapshot" || fail "snapshot ${name##*/}"
  kubelet-guard check --output json "$@" >"$name.check.json"
  kubelet-guard check "$@" >"$name.check.txt" 2>&1
  return 0
}

# reported NAME FILTER: the jq FILTER is true of the report that `capture NAME` saved.
reported() {
  [[ $(jq "$2" "/out/$1.check.json") == true ]] || { cat "/out/$1.check.txt" && false; }
}

# found NAME CHECK SEVERITY: that report has such a finding.
found() { reported "$1" "any(.findings[]; .check == \"$2\" and .severity == \"$3\")"; }
