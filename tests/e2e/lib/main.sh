# shellcheck shell=bash disable=SC1090,SC1091
# What the guest runs: the libraries, then the case, then the verdict.

VARIANT=$(cat /opt/lab/variant 2>/dev/null)
export VARIANT
for library in /opt/lab/lib/*.sh; do
  [[ $library == */main.sh ]] || . "$library"
done

[[ $REBOOTS == yes ]] || declare_lab_mounts
start_neighbours || fail "the node's other services did not start"
# The subshell lets a case leave with `exit` and still have its journal saved.
(. /opt/lab/case.sh) || fail "the case ended with status $?"
journalctl -q -o short-monotonic --no-hostname >/out/journal.txt
verdict
