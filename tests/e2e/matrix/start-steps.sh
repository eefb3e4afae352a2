# shellcheck shell=bash
# The steps for what lies around the kubelet's settings: its unit, its binary, users and disks.

UNITS=/etc/systemd/system

# put FILE LINE...: a file that goes when the row is over.
put() {
  undo rm -f "$1"
  printf '%s\n' "${@:2}" >"$1"
}

# keep FILE: it has its present content again when the row is over.
keep() { cp -a "$1" "$1.kept" && undo mv "$1.kept" "$1"; }

# The kubelet is up while the guard looks, and is then restarted.
running_kubelet() {
  launch_kubelet
  wait_for "$MAX_WAIT" reached_round 1 && ! kubelet_gone
}

## The unit

mask_unit() {
  undo "mv $UNITS/kubelet.service{.kept,}; systemctl daemon-reload"
  mv $UNITS/kubelet.service{,.kept} && systemctl -q mask kubelet
}

# unloaded LINE...: a drop-in that systemd loads only after the guard has looked.
# shellcheck disable=SC2034
unloaded() {
  RELOAD_IS_OWED=true
  undo systemctl daemon-reload
  # systemd keeps a stopped unit loaded only while another refers to it, as on a real node.
  systemctl -q is-active holder || systemd-run -q --unit holder -p After=kubelet.service sleep infinity
  systemctl show -P LoadState kubelet >/dev/null
  put $UNITS/kubelet.service.d/40-unloaded.conf '[Service]' "$@"
}

# Each path of the unit's is missing while it is stopped, and is made by its start.
paths_made_by_systemd() {
  undo rm -f /run/made.env
  put $UNITS/maker.service '[Service]' Type=oneshot 'ExecStart=/bin/touch /run/made.env'
  kubelet_unit 'RuntimeDirectory=kubelet kubelet/conf.d' WorkingDirectory=/run/kubelet EnvironmentFile=/run/made.env \
    "LoadCredential=ca:$PKI/certificate.pem" '[Unit]' Requires=maker.service After=maker.service
  flag --lock-file=/run/kubelet/lock --config-dir=/run/kubelet/conf.d
  client_ca /run/credentials/kubelet.service/ca
}

# As on AKS: a script of which nobody can say what it does.
opaque_preparation() {
  put /run/prepare.sh 'uname -r >/dev/null' && kubelet_unit 'ExecStartPre=/bin/bash /run/prepare.sh'
}

## The binary. The next row's link replaces it.

# install_binary MODE COMMAND...: what COMMAND prints is the kubelet's binary.
install_binary() { rm /usr/bin/kubelet && "${@:2}" >/usr/bin/kubelet && chmod "$1" /usr/bin/kubelet; }

# The start of the real binary, with the machine of arm64 in its header.
foreign_binary() {
  install_binary 755 head -c 1M /opt/kubelet/1.34.3 &&
    printf '\xb7' | dd of=/usr/bin/kubelet bs=1 seek=18 conv=notrunc status=none
}

## Users

kubelet_user() { keep /etc/passwd && echo 'kubelet:x:990:990::/:/bin/false' >>/etc/passwd; }

real_getsubids() {
  undo rm /usr/bin/getsubids /usr/lib/libsubid.so.4
  cp /opt/lab/getsubids /usr/bin/ && cp /opt/lab/libsubid.so.4 /usr/lib/
}

subordinate_ids() { put /etc/subuid kubelet:65536:7208960 && put /etc/subgid kubelet:65536:7208960; }

# pod_with_ids FIRST: an earlier kubelet has given a pod's user namespace these ids.
pod_with_ids() {
  local range="[{\"hostId\": $1, \"containerId\": 0, \"length\": 65536}]"
  local pod=/var/lib/kubelet/pods/0f3c6a52-7d1e-4b9a-8c55-2e6f1a9b7d40
  mkdir -p $pod && echo "{\"uidMappings\": $range, \"gidMappings\": $range}" >$pod/userns
}

## Directories and cgroups

providers_among_many() { credential_provider present && touch /var/lib/kubelet/providers/other-{1..4000}; }

# memory_user CGROUP: it is charged with 64 MiB that the kernel cannot reclaim.
memory_user() {
  undo rm /run/ballast
  (echo $BASHPID >"$CG/memory/$1/cgroup.procs" && head -c 64M /dev/zero >/run/ballast)
}

## Credentials

bootstraps() { flag --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf; }

# serving_certificate FILE: the pair that the kubelet made for itself at its first start.
serving_certificate() {
  mkdir -p /var/lib/kubelet/pki && cp "$1" /var/lib/kubelet/pki/kubelet.crt && cp "$PKI/key.pem" /var/lib/kubelet/pki/kubelet.key
}
