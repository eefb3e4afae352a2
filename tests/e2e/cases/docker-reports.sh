# shellcheck shell=bash
# Kubernetes issues 95488 and 106962, on Docker under a dockershim kubelet as they were reported.
#
# cgroup: hybrid
# kubelets: 1.18.8

is_deep() { (($(token_layers) >= 4)); }

must 'Docker starts' start_docker cgroupfs
install_guard_binary
install_kubelet 1.18.8 cgroupfs
echo 'KUBELET_KUBEADM_ARGS="--pod-infra-container-image=lab/busybox:1 --vmodule=kubelet=4"' >/var/lib/kubelet/kubeadm-flags.env
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
capture healthy
expect_eq 'check only notes how far its trial got' not-tried "$(causes healthy)"
expect 'it names Docker as the runtime' reported healthy '.kubelet.runtime_endpoint == "/var/run/docker.sock"'

step "95488: a container's cgroup bound onto itself, without the guard"
leak_nested
expect_leak_stops_kubelet nested

step '95488, with the guard'
expect_guard_clears_leak nested

step '95488: a privileged container that mounts a hierarchy on a shared volume'
mkdir /tmp/cg
docker run --rm --privileged -v /tmp/cg:/sys/fs/cgroup:shared --entrypoint sh lab/busybox:1 -c \
  'busybox mkdir /sys/fs/cgroup/systemd && mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd'
must 'the copy is left on the host' mountpoint -q /tmp/cg/systemd
kubelet-guard fix --only cgroup-leak --output json >/out/copy.check.json
expect 'fix names it' reported copy 'any(.findings[]; .cause == "cgroup-mount-left-alone" and (tostring | contains("/tmp/cg/systemd")))'
expect 'and leaves it' mountpoint -q /tmp/cg/systemd

step '106962: a token inside a Bidirectional /run, without the guard'
add_crasher 100
must 'its mounts double' wait_for "$MAX_WAIT" is_deep
systemctl stop kubelet

step '106962, with the guard'
expect 'fix collapses them' kubelet-guard fix --only mount-stack --stack-depth 4
expect_eq 'one layer is left' 1 "$(token_layers)"
expect_eq 'the token is still there' secret "$(<"$TOKEN/token")"
