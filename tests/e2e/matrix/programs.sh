# shellcheck shell=bash
# Gives each row the kubelet and the runtime that it names, with no state from the last row.

# The units are written once, because reloading systemd is slow under emulation. So are the journal
# and Go's garbage collector.
prepare_programs() {
  local units=/etc/systemd/system program
  mkdir -p $units/{kubelet,containerd}.service.d
  printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Service]' Environment=GOGC=off KillSignal=SIGKILL \
    "StandardOutput=append:$KUBELET_LOG" >$units/kubelet.service.d/20-matrix.conf
  printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Service]' Environment=GOGC=800 ExecStartPre= \
    >$units/containerd.service.d/20-matrix.conf
  install_kubelet 1.34.3 cgroupfs --vmodule=kubelet=4,kubelet_pods=3
  modprobe overlay
  start_runtime cgroupfs
  stop_runtime
  cp -a /var/lib/kubelet{,.clean}
  cp -a /var/lib/containerd{,.clean}
  for program in containerd containerd-shim-runc-v2; do mv "/usr/bin/$program"{,-1}; done
}

# use_kubelet VERSION DRIVER
use_kubelet() {
  rm -rf /var/lib/kubelet /var/log/pods /etc/kubernetes/manifests/*
  cp -a /var/lib/kubelet{.clean,}
  ln -sf "/opt/kubelet/$1" /usr/bin/kubelet
  driver "$2"
  ((${1:2:2} >= 24)) || flag --container-runtime=remote
}

stop_runtime() {
  systemctl stop containerd
  RUNTIME=
}

# use_runtime 1|2 DRIVER: containerd 1.6, or 2.x, which answers RuntimeConfig.
use_runtime() {
  local program systemd_cgroup=false
  [[ $RUNTIME == "$*" ]] && return
  [[ -z $RUNTIME ]] || stop_runtime
  rm -rf /run/containerd /var/lib/containerd
  cp -a /var/lib/containerd{.clean,}
  for program in containerd containerd-shim-runc-v2; do
    ln -sf "$(type -P "$program-$1")" "/usr/bin/$program"
  done
  [[ $2 == systemd ]] && systemd_cgroup=true
  sed -i "s/^SystemdCgroup.*/SystemdCgroup = $systemd_cgroup/" /etc/containerd/config.toml
  systemctl start containerd && RUNTIME=$*
}
