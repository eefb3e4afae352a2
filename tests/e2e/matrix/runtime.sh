# shellcheck shell=bash
# Gives each row the runtime that it names, with no containers.

# use_runtime 1|2 systemd|cgroupfs: containerd 1.6, or 2.x, which answers RuntimeConfig.
use_runtime() {
  [[ ${RUNTIME:-} == "$*" ]] && return
  RUNTIME=$*
  if [[ ! -d /var/lib/containerd.clean ]]; then
    start_runtime "$2"
    systemctl stop containerd
    cp -a /var/lib/containerd /var/lib/containerd.clean
    cp /usr/bin/containerd /usr/bin/containerd-1
    cp /usr/bin/containerd-shim-runc-v2 /usr/bin/containerd-shim-runc-v2-1
  fi
  systemctl stop containerd
  rm -rf /run/containerd /var/lib/containerd
  cp -a /var/lib/containerd.clean /var/lib/containerd
  local program systemd_cgroup=false
  for program in containerd containerd-shim-runc-v2; do
    ln -sf "$(command -v "$program-$1")" "/usr/bin/$program"
  done
  [[ $2 == systemd ]] && systemd_cgroup=true
  sed -i "s/^SystemdCgroup.*/SystemdCgroup = $systemd_cgroup/" /etc/containerd/config.toml
  systemctl reset-failed
  systemctl start containerd
}
