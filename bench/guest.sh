# shellcheck shell=bash
# Runs on the lab node: a stack too deep for the host.

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

milliseconds() {
  local start=${EPOCHREALTIME/./}
  "$@" >/dev/null 2>&1
  echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x
build_stack 14
peer=$(milliseconds cat /proc/self/mountinfo)
ours=$(milliseconds kubelet-guard fix --timeout 0)
[[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
echo "fix of a stack of 2 x 16,384: $ours ms, cat $peer ms: $((ours * 100 / peer))% (target: 130%)"
