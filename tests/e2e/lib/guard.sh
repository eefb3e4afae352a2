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

# reported NAME FILTER: the jq FILTER is true of the report that `capture NAME` or `save_report NAME` saved.
reported() {
  [[ $(jq "$2" "/out/$1.check.json") != true ]] || return 0
  cat "/out/$1.check.txt" 2>/dev/null || jq -c '.findings[] | [.severity, .cause, .summary]' "/out/$1.check.json"
  false
}

# found NAME CHECK SEVERITY: that report has such a finding.
found() { reported "$1" "any(.findings[]; .check == \"$2\" and .severity == \"$3\")"; }

# save_report NAME [OPTION]...: saves the JSON report of one `check` for the functions above, and returns its status.
save_report() { kubelet-guard check --output json "${@:2}" >"/out/$1.check.json"; }

# has_cause NAME CAUSE [SEVERITY]: that report has such a finding.
has_cause() { reported "$1" "any(.findings[]; .cause == \"$2\" and (.severity | test(\"${3:-}\")))"; }

# ended NAME CHECK OUTCOME: in that report, the check has ended as passed, found, unknown or not-run.
ended() { reported "$1" "any(.checks[]; .check == \"$2\" and .outcome == \"$3\")"; }

# causes NAME: prints the causes of all its findings, sorted.
causes() { jq -r '[.findings[].cause] | unique | join(" ")' "/out/$1.check.json"; }

# is_conclusive NAME [OPTION]...: as save_report, but fails if the trial gave no answer. On a busy
# machine an emulated kubelet can outlast its trial, so wait for this.
is_conclusive() {
  save_report "$@"
  ! has_cause "$1" trial-inconclusive
}

# expect_trial_passes NAME [OPTION]...
expect_trial_passes() {
  wait_for "$MAX_WAIT" is_conclusive "$1" --only kubelet-settings "${@:2}"
  expect "the kubelet passes its trial${2:+, with ${*:2}}" ended "$1" kubelet-settings passed
}

# expect_trial_refuses NAME CAUSE [OPTION]...
expect_trial_refuses() {
  wait_for "$MAX_WAIT" is_conclusive "$1" --only kubelet-settings "${@:3}"
  expect "the trial finds $2${3:+, with ${*:3}}" has_cause "$1" "$2" error
}
