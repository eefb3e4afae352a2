# shellcheck shell=bash
# Leaks whose unmounts would propagate: to the node's real cgroup mounts, or into a live container.
#
# cgroup: hybrid
# kubelets: 1.18.8

start_node 1.18.8 cgroupfs
healthy=$(cgroup_mounts)
real_mounts() { cgroup_mounts | grep -F ' /sys/fs/cgroup'; }

step 'a nested mount that also shows in a live rbind copy'
copy=/var/lib/rkt/pods/run/0/stage1/rootfs/sys/fs/cgroup
nested=$(leak_nested)
mkdir -p $copy
mount --rbind /sys/fs/cgroup $copy
wanted=$(cgroup_mounts | grep -vF "${nested##*/}")
expect_leak_stops_kubelet peer
expect_guard_clears_leak peer
expect_eq 'the leak is gone from both, and both trees stay' "$wanted" "$(cgroup_mounts)"

step "a container's cgroup mounted over one hierarchy of that copy"
mount --make-private $copy/systemd
mount --bind "/sys/fs/cgroup/systemd$(container_cgroup)" $copy/systemd
expect_leak_stops_kubelet covered
expect_guard_clears_leak covered
expect_eq 'the real mounts stay' "$healthy" "$(real_mounts)"
expect 'the leak is gone' not matches "$(cgroup_mounts)" kubepods
if mountpoint -q $copy; then mount --make-rprivate $copy && umount -l $copy; fi

step "a live container's own tree, leaked through its Bidirectional volume"
mkdir /var/lib/plugin
cat >/etc/kubernetes/manifests/plugin.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: plugin}
spec:
  hostNetwork: true
  volumes:
  - {name: plugin, hostPath: {path: /var/lib/plugin}}
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    securityContext: {privileged: true}
    volumeMounts:
    - {name: plugin, mountPath: /plugin, mountPropagation: Bidirectional}
    command: [sh, -ec]
    args:
    - |
      mkdir -p /plugin/data /plugin/rootfs/sys/fs/cgroup
      mount -t tmpfs data /plugin/data
      echo kept >/plugin/data/file
      mount --make-rshared /sys/fs/cgroup
      mount --rbind /sys/fs/cgroup /plugin/rootfs/sys/fs/cgroup
      exec sleep 86401
YAML
must 'the container has made its mounts' wait_for "$MAX_WAIT" pgrep -xf 'sleep 86401'
plugin=$(pgrep -xf 'sleep 86401')
own_mounts() { awk '$5 !~ /^\/plugin\/rootfs/ {print $1, $4, $5}' "/proc/$plugin/mountinfo"; }
before=$(own_mounts)
cp "/proc/$plugin/mountinfo" /out/live-container.mountinfo
expect_leak_stops_kubelet live
expect_guard_clears_leak live
expect_eq 'the leak is gone and the real mounts stay' "$healthy" "$(cgroup_mounts)"
expect_eq 'the container keeps its own mounts' "$before" "$(own_mounts)"
expect_eq 'and its volume, on both sides' $'kept\nkept' "$(cat {"/proc/$plugin/root",/var/lib}/plugin/data/file)"

step 'what a careless unmount in such a copy does'
mount --rbind /sys/fs/cgroup $copy
# Lazily, since the kubelet may have a file open in the real one.
umount -l $copy/memory
expect 'it takes the real mount along' not mountpoint -q /sys/fs/cgroup/memory
