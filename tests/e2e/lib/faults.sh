# shellcheck shell=bash
# Breaks a cgroup v1 or hybrid node in the ways that real nodes have been found broken.

# container_cgroup: the cgroup of a running container, from the root of a hierarchy.
container_cgroup() { sed -n 's/^[0-9]*:name=systemd://p' "/proc/$(pgrep -oxf 'sleep 86400')/cgroup"; }

# hierarchies: their directory names, name=systemd first as in a container's tree.
hierarchies() { awk '/ - cgroup / && $5 ~ /^\/sys\/fs\/cgroup\/[^\/]*$/ {print substr($5, 16)}' /proc/1/mountinfo; }

# leak_tree DIR: what a container's /sys/fs/cgroup looks like when it is left on the host.
leak_tree() {
  local cgroup hierarchy source
  cgroup=$(container_cgroup)
  mkdir -p "$1"
  mount -t tmpfs -o mode=755 tmpfs "$1"
  for hierarchy in $(hierarchies); do
    source=/sys/fs/cgroup/$hierarchy$cgroup
    [[ -d $source ]] || source=/sys/fs/cgroup/$hierarchy
    mkdir "$1/$hierarchy"
    mount --bind "$source" "$1/$hierarchy"
  done
}

# leak_nested: the directory of a container that is gone, bound onto itself. Prints its path.
leak_nested() {
  local cgroup path
  cgroup=$(container_cgroup)
  path=/sys/fs/cgroup/systemd$(sed -E "s/[0-9a-f]{64}/$(sha256sum <<<$RANDOM | cut -c1-64)/" <<<"$cgroup")
  mkdir "$path"
  mount --bind "$path" "$path"
  echo "$path"
}

# What a kubelet says when it has picked a leaked mount.
export NO_POD_ROOT="root container \[kubepods\] doesn't exist|error validating root container"

# expect_leak_stops_kubelet NAME: the fault without the guard, and that `check` predicts it.
expect_leak_stops_kubelet() {
  cp /proc/1/mountinfo "/out/$1.mountinfo"
  expect_kubelet_fails "$NO_POD_ROOT"
  capture "$1"
  expect 'check finds the leak' found "$1" cgroup-leak error
  expect_eq 'check exits 1' 1 "$(kubelet-guard check >/dev/null 2>&1; echo $?)"
}

# expect_guard_clears_leak NAME: with the hook the kubelet works again, and nothing is left to do.
expect_guard_clears_leak() {
  install_guard
  expect_pods_survive_restart
  hook_log >"/out/$1.hook.txt"
  expect_eq 'a second fix does nothing' '[]' "$(kubelet-guard fix --output json | jq -c .actions)"
  expect_new_pod "after-$1"
  remove_hook
}
