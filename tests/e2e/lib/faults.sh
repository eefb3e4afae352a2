# shellcheck shell=bash
# Breaks a node in the ways that real nodes have been found broken. Leaks need cgroup v1 or hybrid.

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

# Where the stray is on cgroup v2.
STRAY=/sys/fs/cgroup/kubepods.slice/kubepods

add_stray() { systemctl stop kubelet && mkdir $STRAY; }

expect_stray_kills_pods() {
  expect_pods_die_at_restart
  expect 'the kubelet took the stray for a pod' kubelet_said 'Orphaned pod found.*podUID="?s\b'
}

expect_guard_clears_stray() {
  install_guard
  expect_pods_survive_restart
  hook_log >/out/stray.hook.txt
  expect 'the stray is gone' test ! -e $STRAY
}

# set_cgroup_root NAME
set_cgroup_root() { sed -i -e '/^cgroupRoot:/d' -e "1i cgroupRoot: /$1" /var/lib/kubelet/config.yaml; }

# expect_cgroup_root_stops_kubelet NAME
expect_cgroup_root_stops_kubelet() { expect_kubelet_fails "invalid configuration: .*cgroup.*$1"; }

TOKEN=/run/secrets/kubernetes.io/serviceaccount

# add_crasher STARTS: a pod whose token is inside its Bidirectional /run, so that each start doubles
# the token's mounts. It crashes until it has started that many times, and then runs `sleep 86401`.
add_crasher() {
  cat >/etc/kubernetes/manifests/crasher.yaml <<YAML
apiVersion: v1
kind: Pod
metadata: {name: crasher}
spec:
  hostNetwork: true
  volumes: [{name: run, hostPath: {path: /run}}, {name: token, emptyDir: {medium: Memory}}]
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    securityContext: {privileged: true}
    volumeMounts:
    - {name: run, mountPath: /run, mountPropagation: Bidirectional}
    - {name: token, mountPath: /var$TOKEN}
    command: [sh, -c]
    args:
    - |
      echo secret >$TOKEN/token
      echo >>/run/crasher-starts
      [ \`wc -l </run/crasher-starts\` -ge $1 ] && exec sleep 86401
YAML
}

token_layers() { grep -c " $TOKEN " /proc/1/mountinfo; }
