# shellcheck shell=bash
# The kubelet's transient mount scopes: their names, collisions between them, and leaked ones.
#
# cgroup: v1
# kubelets: 1.18.8
# also: debian-11/v1
# files: files/pid-named-systemd-run

count=200 first_pid=20001

mount_scopes() { systemctl list-units --all --plain --no-legend --full --type scope | grep -F "$SCOPE_DESCRIPTION" | cut -d' ' -f1; }

# mount_many NAME: mounts as the kubelet does, all at once, from the process ids whose names are taken.
mount_many() {
  local target
  eval "mkdir -p /run/$1/{1..$count}"
  echo $((first_pid - 1)) >/proc/sys/kernel/ns_last_pid
  for target in /run/"$1"/*; do
    systemd-run "--description=$SCOPE_DESCRIPTION $target" --scope -- mount -t tmpfs tmpfs "$target" &
  done >"/out/$1.txt" 2>&1
  wait
}

mounted() { grep -c " /run/$1/" /proc/1/mountinfo; }

both_failed() { systemctl is-failed failed.scope && systemctl is-failed unrelated.scope; }

prepare_node 1.18.8 cgroupfs

step 'a subPath, without the guard'
must 'the kubelet starts' restart_kubelet
expect_scope_named_by_systemd

step 'a subPath, with the guard'
install_guard
expect_pods_survive_restart
expect_scope_named_by_uuid
guarded_path=$(kubelet_env PATH)
systemctl stop kubelet

step "$count scopes leak, as they do when systemd is not told that a cgroup is empty"
agent=$(</sys/fs/cgroup/systemd/release_agent)
echo >/sys/fs/cgroup/systemd/release_agent
holders=()
for ((pid = first_pid; pid < first_pid + count; pid++)); do
  systemd-run -q "--description=$SCOPE_DESCRIPTION /run/old/$pid" --unit "run-$pid" --scope -- sleep 7200 &
  holders+=($!)
done
all_holding() { (($(pgrep -cxf '([^ ]*/)?sleep 7200') == count)); }
must 'the scopes start' wait_for "$MAX_WAIT" all_holding
{ kill "${holders[@]}" && wait; } 2>/dev/null
echo "$agent" >/sys/fs/cgroup/systemd/release_agent
expect_eq 'and outlive their processes' $count "$(mount_scopes | wc -l)"

step 'a systemd-run that names scopes by process id, without the link'
cp /opt/lab/pid-named-systemd-run /usr/local/bin/systemd-run
PATH=${guarded_path#*:} mount_many unguarded
expect 'names collide' grep -E 'Unit run-[0-9]+\.scope (already exists|was already loaded)' /out/unguarded.txt
expect "only $(mounted unguarded) of $count mounts succeed" test "$(mounted unguarded)" -lt $count

step 'the same, with the link'
PATH=$guarded_path mount_many guarded
expect_eq "all $count mounts succeed" $count "$(mounted guarded)"
rm /usr/local/bin/systemd-run
hash -r

step 'a scope that has only just ended is no leak'
printf '#!/bin/sh\nsleep 0.5\nexec %s "$@"\n' "$agent" >/usr/local/bin/slow-agent
chmod +x /usr/local/bin/slow-agent
echo /usr/local/bin/slow-agent >/sys/fs/cgroup/systemd/release_agent
systemd-run -q "--description=$SCOPE_DESCRIPTION /run/brief" --unit brief --scope -- true
save_report brief --only scope-leak
expect 'check does not count it' reported brief "[.actions[].units[]] | length == $count"
echo "$agent" >/sys/fs/cgroup/systemd/release_agent

step 'leaked scopes are cleared'
systemd-run -q "--description=$SCOPE_DESCRIPTION /run/fuse" --unit live --scope -- sleep 7201 >/dev/null 2>&1 &
daemon=$!
systemd-run -q "--description=$SCOPE_DESCRIPTION /run/failed" --unit failed -p RuntimeMaxSec=1 --scope -- sleep 7202 >/dev/null 2>&1 &
systemd-run -q --description=Unrelated --unit unrelated -p RuntimeMaxSec=1 --scope -- sleep 7202 >/dev/null 2>&1 &
must 'two more have failed' wait_for "$MAX_WAIT" both_failed
expect_eq 'the leaked ones are still there' $((count + 2)) "$(mount_scopes | wc -l)"
capture leaked
expect 'check finds them' has_cause leaked scopes-left-behind warning
# An emulated systemd can take a minute to stop them all.
time expect 'fix passes' kubelet-guard fix --timeout 300
expect_eq 'only the scope with a process is left' live.scope "$(mount_scopes)"
expect 'its process runs on' kill -0 $daemon
expect "another program's failed scope stays" systemctl is-failed unrelated.scope
kill $daemon
