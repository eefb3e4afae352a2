# shellcheck shell=bash
# The steps from which rows build their nodes.

CG=/sys/fs/cgroup

## The kubelet's settings

config() { printf '%s\n' "$@" >>/var/lib/kubelet/config.yaml; }
flag() { sed -i "s|\"\$| $*\"|" /var/lib/kubelet/kubeadm-flags.env; }
driver() { sed -i "s/^cgroupDriver:.*/cgroupDriver: $1/" /var/lib/kubelet/config.yaml; }
# The kubelet refuses --vmodule beside them.
json_logs() { config 'logging: {format: json, verbosity: 4}' && sed -i 's/ --vmodule=[^ "]*//' /var/lib/kubelet/kubeadm-flags.env; }
qos_off() { config 'cgroupsPerQOS: false' 'enforceNodeAllocatable: []'; }

# drop_in DIRECTORY LINE
drop_in() {
  undo rm -r "$1"
  mkdir "$1" && { head -n 2 /var/lib/kubelet/config.yaml && echo "$2"; } >"$1/10.conf"
}

link_to() {
  undo rm "$2"
  ln -s "$1" "$2"
}

# reserve kube|system CGROUP [ENFORCED]
reserve() {
  config "$1Reserved: {cpu: 100m, memory: 1Gi}" "$1ReservedCgroup: $2" \
    "enforceNodeAllocatable: [${3:-pods, $1-reserved}]"
}

## What earlier kubelets left

# A running pod under a stopped kubelet.
old_pod() {
  place_pod "$OLD_POD"
  launch_kubelet
  wait_for "$MAX_WAIT" pod_settled "$OLD_POD" && pid_of_pod "$OLD_POD" >/dev/null && systemctl stop kubelet
}

# A pod root with no pods.
old_kubelet() {
  launch_kubelet
  wait_for "$MAX_WAIT" reached_round 1 && ! kubelet_gone && systemctl stop kubelet
}

## Cgroups

# make_cgroup PATH [HIERARCHY]: a plain mkdir in every hierarchy, or in all but one.
make_cgroup() {
  local hierarchy
  [[ ${CGROUP:?} != v2 ]] || { mkdir -p "$CG/$1" && return; }
  for hierarchy in $(hierarchies); do
    [[ $hierarchy == "${2:-}" ]] || echo "$CG/$hierarchy/$1"
  done | xargs mkdir -p
}

remove_cgroup() { find "$CG/$1" -depth -type d -delete; }

# hand_down CGROUP CONTROLLER...: enables controllers for the children of a v2 cgroup.
hand_down() {
  local cgroup=$1
  shift
  echo "${@/#/+}" >"$CG/$cgroup/cgroup.subtree_control"
}

hand_down_all() { hand_down "$1" cpu cpuset memory pids hugetlb; }

process_in() {
  sleep 3600 >/dev/null 2>&1 &
  disown
  undo "kill $! 2>/dev/null"
  echo $! >"$CG/$1/cgroup.procs"
}

unmount_controller() {
  undo mount -t cgroup -o "nosuid,nodev,noexec,$1" cgroup "$CG/$1"
  umount "$CG/$1"
}

## Mounts

# mount_on PATH ARGUMENT...
mount_on() {
  local path=$1
  shift
  undo "umount --lazy ${path@Q}"
  mkdir -p "$path" && mount "$@" "$path"
}

bind_on() { mount_on "$1" --bind "$2"; }
tmpfs_on() { mount_on "$1" -t tmpfs "${2-tmpfs}"; }

# leak HIERARCHY PATH: the cgroup of a container that is gone shows at PATH.
leak() {
  local cgroup
  cgroup=$CG/$1/kubepods/pod0f3c6a52-7d1e-4b9a-8c55-2e6f1a9b7d40/$(sha256sum <<<"$2" | cut -c1-64)
  mkdir -p "$cgroup" && bind_on "$2" "$cgroup"
}

leaked_tree() {
  undo "umount --lazy $1"
  leak_tree "$1" && mount --make-rprivate "$1"
}

nested_leak() {
  local path
  path=$(leak_nested) && undo "umount ${path@Q}"
}

# root_dir_on private|slave|unbindable: the kubelet's root directory lies on a mount of that kind.
root_dir_on() {
  mkdir -p /mnt/disk /mnt/peer
  tmpfs_on /mnt/peer && bind_on /mnt/disk /mnt/peer && mount "--make-$1" /mnt/disk || return
  mkdir /mnt/disk/kubelet
  flag "--root-dir=${2:-/mnt/disk/kubelet}"
}

# The same, through a symbolic link.
root_dir_linked_to() {
  link_to /mnt/disk/kubelet /var/lib/kubelet-link && root_dir_on "$1" /var/lib/kubelet-link
}

# shellcheck disable=SC2034
bidirectional_pod() { BIDIRECTIONAL=true; }

# fuse_volume hung|disconnected: a volume whose server never answers, or has gone.
fuse_volume() {
  local device path=/var/lib/kubelet/pods/0f3c6a52-7d1e-4b9a-8c55-2e6f1a9b7d40/volumes/kubernetes.io~csi/data/mount
  modprobe fuse && mkdir -p $path && exec {device}<>/dev/fuse || return
  mount -i -c -t fuse.lab -o "fd=$device,rootmode=40000,user_id=0,group_id=0" lab $path || return
  if [[ $1 == hung ]]; then
    sleep 3600 >/dev/null 2>&1 &
    undo kill $!
  fi
  exec {device}>&-
}

# A hard NFS mount whose server has stopped. Undoing that takes minutes, so its rows come last.
hung_nfs() {
  ! grep -q ' /mnt/nfs ' /proc/mounts || return 0
  echo '/run 127.0.0.1(ro,fsid=0,no_subtree_check)' >/etc/exports
  modprobe nfsd && mount -t nfsd nfsd /proc/fs/nfsd && exportfs -r && rpc.mountd -N 3 && rpc.nfsd -N 3 1 || return
  mkdir -p /mnt/nfs && mount -t nfs4 127.0.0.1:/ /mnt/nfs && rpc.nfsd 0 || return
  # shellcheck disable=SC2034
  CLEAN_MOUNTS=$(mount_table)
}

## The rest of the node

swap_on() {
  undo swapoff /swap
  [[ -f /swap ]] || { dd if=/dev/zero of=/swap bs=1M count=4 status=none && chmod 600 /swap && mkswap -q /swap; }
  swapon /swap
}

# set_sysctl NAME VALUE
set_sysctl() {
  undo sysctl -qw "$1=$(sysctl -n "$1")"
  sysctl -qw "$1=$2"
}

kubelets_sysctls() { sysctl -qw vm.overcommit_memory=1 kernel.panic=10 kernel.panic_on_oops=1; }

# instances_left COUNT: root can make that many more inotify instances.
instances_left() {
  local used
  used=$(ps -u root -o pid= | while read -r pid; do find "/proc/$pid/fd" -lname anon_inode:inotify; done 2>/dev/null | wc -l)
  set_sysctl fs.inotify.max_user_instances $((used + $1))
}

no_kmsg() {
  undo mv /dev/kmsg{.away,}
  mv /dev/kmsg{,.away}
}

no_cri() {
  undo 'sed -i 1d /etc/containerd/config.toml; stop_runtime'
  sed -i '1i disabled_plugins = ["io.containerd.grpc.v1.cri"]' /etc/containerd/config.toml
  systemctl restart containerd
}

# runtime_unit LINE...: containerd's unit has these too.
runtime_unit() {
  local file=/etc/systemd/system/containerd.service.d/30-row.conf
  undo "rm $file; systemctl daemon-reload; stop_runtime"
  printf '%s\n' '[Service]' "$@" >$file && systemctl daemon-reload && systemctl restart containerd
}

## Checkpoints

static_cpus() { config 'cpuManagerPolicy: static' 'reservedSystemCPUs: "0"'; }

static_memory() {
  config 'memoryManagerPolicy: Static' 'systemReserved: {memory: 100Mi}' \
    'reservedMemory: [{numaNode: 0, limits: {memory: 200Mi}}]'
}

# checkpoint cpu_manager|memory_manager|allocated_pods|pod_status_manager TEXT
checkpoint() { printf %s "$2" >"/var/lib/kubelet/$1_state"; }

# The files of a kubelet that ran with the settings so far.
old_checkpoints() {
  launch_kubelet
  wait_for "$MAX_WAIT" logged 'Starting Kubelet Plugin Manager' && systemctl stop kubelet
}

cpu_offline() {
  undo 'echo 1 >/sys/devices/system/cpu/cpu1/online'
  echo 0 >/sys/devices/system/cpu/cpu1/online
}

## Credentials and the network

PKI=/opt/lab/pki

# without KEY: takes a line out of the configuration.
without() { sed -i "/^$1:/d" /var/lib/kubelet/config.yaml; }
serving() { without enableServer; }
client_ca() { sed -i "s|^authentication: {|&x509: {clientCAFile: $1}, |" /var/lib/kubelet/config.yaml; }

# kubeconfig FILE CERTIFICATE KEY: for an API server that is down.
kubeconfig() {
  undo rm -f "$1"
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $PKI/certificate.pem}}]
users: [{name: lab, user: {client-certificate: $2, client-key: $3}}]
YAML
}

joined() { kubeconfig /etc/kubernetes/kubelet.conf "${1:-$PKI/certificate.pem}" $PKI/key.pem && flag --kubeconfig=/etc/kubernetes/kubelet.conf; }

# rotating [CERTIFICATE]. As kubeadm leaves it: the kubeconfig names a link to the newest certificate.
rotating() {
  local current=/var/lib/kubelet/pki/kubelet-client-current.pem
  mkdir -p /var/lib/kubelet/pki && cat "$PKI/${1:-certificate}.pem" $PKI/key.pem >"${current/current/2026}" && ln -s "${current/current/2026}" $current
  kubeconfig /etc/kubernetes/kubelet.conf $current $current
  flag --kubeconfig=/etc/kubernetes/kubelet.conf && config 'rotateCertificates: true'
}

# credential_provider NAME: the configuration names this program. Only `present` exists.
credential_provider() {
  local directory=/var/lib/kubelet/providers
  mkdir $directory && cp /bin/true $directory/present
  cat >$directory.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- {name: $1, matchImages: ["*.example"], defaultCacheDuration: 1h, apiVersion: credentialprovider.kubelet.k8s.io/v1}
YAML
  flag --image-credential-provider-bin-dir=$directory --image-credential-provider-config=$directory.yaml
}

hold_port() {
  busybox httpd -f -p "$1" >/dev/null 2>&1 &
  disown
  undo kill $!
}

# kubelet_unit LINE...: the kubelet's unit has these too.
kubelet_unit() {
  local file=/etc/systemd/system/kubelet.service.d/30-row.conf
  undo "rm $file; systemctl daemon-reload"
  printf '%s\n' '[Service]' "$@" >$file && systemctl daemon-reload
}

# A user's file that root reads only by its capabilities.
private_copy() { install -o 1000 -m 600 "$1" "$2"; }

# root_dir_with OPTIONS: the kubelet's directory is a tmpfs with these options.
root_dir_with() { mount_on /mnt/disk -t tmpfs -o "$1" tmpfs && flag --root-dir=/mnt/disk; }
