# shellcheck shell=bash
# Runs on the lab node: a stack of 2 x 8,192 beside 12 hardened services and a real systemd.

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

milliseconds() {
  local began=${EPOCHREALTIME/./}
  "$@" >/dev/null 2>&1
  echo $(((${EPOCHREALTIME/./} - began) / 1000))
}

start_runtime systemd
install_kubelet 1.34.3 systemd
tar -C /opt/lab/stage -c . | tar -C / --keep-directory-symlink --no-overwrite-dir -x

build_stack 0
for number in {1..12}; do
  systemd-run -q --unit "hardened-$number" -p Type=exec -p ProtectSystem=strict -p ProtectHome=yes sleep infinity
done
mapfile -t tables < <(lsns --type mnt --noheadings --raw --output PID | sed 's|.*|/proc/&/mountinfo|')

# A second read of a stack can take half as long as the first, so each timing gets a new one.
build_stack 13
peer=$(milliseconds cat "${tables[@]}")
echo "cat of ${#tables[@]} tables in turn: $peer ms"
remove_stack
build_stack 13
ours=$(milliseconds kubelet-guard fix)
[[ $(stacked_mounts) == 2 ]] || { echo 'the stack was not collapsed' && exit 1; }
echo "fix of 2 x 8,192 beside 12 services: $ours ms, $((ours * 100 / peer))% of that"
