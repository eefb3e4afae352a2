# shellcheck shell=bash
# Each distribution's layout around a real kubelet, beside a leftover kubelet.service, with the stray
# and a leak. On v1 the systemd driver has both faults.
#
# cgroup: v1
# kubelets: 1.34.3
# files: files/launcher
# timeout: 1800

STRAY=/sys/fs/cgroup/memory/kubepods.slice/kubepods
KUBENS=/run/kubens/mnt
VERBOSE=vmodule=kubelet=4,kubelet_pods=3

lay_out_k3s() {
  put /etc/rancher/k3s/config.yaml kubelet-arg: "- $VERBOSE"
  with_own_runtime k3s '/usr/local/bin/k3s server' /run/k3s/containerd/containerd.sock
}

lay_out_rke2() {
  put /etc/rancher/rke2/config.yaml kubelet-arg: "- $VERBOSE"
  with_own_runtime rke2-agent '/usr/local/bin/rke2 agent' /run/k3s/containerd/containerd.sock
}

lay_out_k0s() { with_own_runtime k0sworker '/usr/local/bin/k0s worker' /run/k0s/containerd.sock; }

lay_out_microk8s() {
  put /snap/microk8s/current/meta/snap.yaml 'version: v1.34.3'
  # shellcheck disable=SC2016
  put /var/snap/microk8s/current/args/kubelet '--root-dir=${SNAP_COMMON}/var/lib/kubelet' --config=/var/lib/kubelet/config.yaml "--$VERBOSE"
  launcher_unit snap.microk8s.daemon-kubelite '/usr/bin/snap run microk8s.daemon-kubelite'
}

lay_out_k8s-snap() {
  put /var/snap/k8s/common/args/kubelet '--config="/var/lib/kubelet/config.yaml"' "--$VERBOSE"
  launcher_unit snap.k8s.kubelet '/usr/bin/snap run k8s.kubelet'
}

# A launcher that the guard has not heard of, hooked by hand.
lay_out_process() {
  launcher_unit unheard-of /usr/local/bin/unheard-of
  mkdir "/usr/lib/systemd/system/$UNIT.service.d"
}

# OpenShift, whose kubelet alone has the leak.
lay_out_systemd() {
  mkdir -p ${KUBENS%/*} && mount --bind --make-unbindable ${KUBENS%/*} ${KUBENS%/*} && touch $KUBENS
  unshare --mount=$KUBENS --propagation slave mount --make-rshared /
  put /usr/local/bin/kubenswrapper '#!/bin/sh' "exec nsenter --mount=$KUBENS \"\$@\""
  chmod +x /usr/local/bin/kubenswrapper
  rm -r /etc/systemd/system/kubelet.service.d
  launcher_unit kubelet "/usr/local/bin/kubenswrapper /usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --$VERBOSE"
  as_kubelet=(nsenter "--mount=$KUBENS")
}

has_leak() { "${as_kubelet[@]}" mountpoint -q /mnt/cg; }

add_leak() {
  local cgroup
  cgroup=/sys/fs/cgroup/pids/kubepods/pod0f3c6a52/$(sha256sum <<<gone | cut -c1-64)
  mkdir -p "$cgroup" /mnt/cg && "${as_kubelet[@]}" mount --bind "$cgroup" /mnt/cg
}

try_layout() {
  step "$1: the stray, without the guard"
  "lay_out_$1"
  mkdir $STRAY
  expect_pods_killed_at_restart
  # On v1 the kubelet has also stopped its own kubepods.slice, which only its start brings back.
  [[ ! -d $STRAY ]] || rmdir $STRAY
  must 'the kubelet starts again' restart_kubelet
  must 'and so does the pod' wait_for "$MAX_WAIT" pods_running 1
  capture "$1"
  # An info says that the kubelet was not tried, where the launcher builds its command.
  expect 'check finds this launcher, its version and no fault' reported "$1" \
    ".kubelet.launcher == \"$1\" and .kubelet.version == \"1.34.3\" and all(.findings[]; .cause == \"not-tried\")"

  step "$1: a leak, without the guard"
  systemctl stop "$UNIT" && add_leak && systemctl start "$UNIT"
  expect 'the kubelet fails' wait_for "$MAX_WAIT" kubelet_said "$NO_POD_ROOT"
  systemctl stop "$UNIT"

  step "$1: both, with the guard"
  mkdir $STRAY
  if [[ $1 == process ]]; then cp "$STAGE/$DROP_IN" "/$(drop_in_of_unit)" && systemctl daemon-reload; else install_guard; fi
  expect_pods_survive_restart
  expect 'the stray is gone' test ! -e $STRAY
  expect 'the leak is gone' not has_leak
  hook_log >"/out/$1.hook.txt"
  systemctl -q --no-reload disable --now "$UNIT"
  rm "/etc/systemd/system/$UNIT.service"
}

as_kubelet=()
start_node 1.34.3 systemd
# From here on it is a leftover: enabled, and failed.
systemctl kill -s KILL kubelet
for launcher in k3s rke2 k0s microk8s k8s-snap process systemd; do try_layout "$launcher"; done
