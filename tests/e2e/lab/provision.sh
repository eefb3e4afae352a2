# shellcheck shell=bash
# Gets what the lab needs on the host, once, and keeps it in $cache.

: "${cache:?}"

# choose_guest NAME: sets its Debian suite, its packages, and the files of its image and kernel.
choose_guest() {
  packages=systemd,systemd-sysv,systemd-timesyncd,dbus,udev,linux-image-cloud-amd64,containerd,iptables,iproute2
  packages+=,procps,busybox-static,strace,kmod,jq
  case $1 in
    debian-11) suite=bullseye packages+=,runc ;;
    debian-12) suite=bookworm packages+=,runc,rpm,nfs-kernel-server,docker.io ;;
    debian-14) suite=forky packages+=,crun ;;
    *) die '--guest takes debian-11, debian-12 or debian-14' ;;
  esac
  # A change of the packages makes a new image.
  image=$cache/root-$suite-$(cksum <<<"$packages" | cut -d' ' -f1).img
  kernel=$cache/vmlinuz-$suite
}

die() {
  echo "node: $*" >&2
  exit 2
}

# need COMMAND PACKAGE: installs Debian's PACKAGE where that is possible, and names it where not.
need() {
  command -v "$1" >/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then die "$1 is missing: install $2"; fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

install_tools() {
  PATH+=:/usr/sbin:/sbin
  need qemu-system-x86_64 qemu-system-x86
  need mkfs.ext4 e2fsprogs
  need jq jq
}

build_image() {
  ((EUID == 0)) || die "building the guest's image in $cache needs root, once"
  need mmdebstrap mmdebstrap
  local root=$cache/rootfs
  rm -rf "$root" "$cache/root-$suite"-*.img
  unshare --mount --propagation private mmdebstrap --variant=apt --mode=root --include="$packages" \
    --aptopt='Acquire::Check-Valid-Until "false"' --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    "$suite" "$root" "${NODE_LAB_MIRROR:-http://deb.debian.org/debian}"
  cp "$root"/boot/vmlinuz-* "$kernel"
  # Docker and NFS run only in the cases that start them.
  rm -f "$root"/etc/systemd/system/*.wants/{docker,nfs,rpc}*
  echo node >"$root/etc/hostname"
  echo '127.0.0.1 localhost node' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  mkdir -p "$root/opt/lab" "$root/opt/kubelet"
  cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
Requires=dbus.service
After=basic.target dbus.service
[Service]
ExecStart=/bin/sh -c 'mount -o ro /dev/vdb /opt/lab && exec bash /opt/lab/.start >/dev/ttyS1 2>&1'
ExecStopPost=/bin/sh -c 'echo o >/proc/sysrq-trigger'
UNIT
  mkfs.ext4 -q -F -d "$root" "$cache/root.tmp" 3G
  mv "$cache/root.tmp" "$image"
  rm -rf "$root"
}

# find_kubelet VERSION: prints the binary's path.
find_kubelet() {
  local folder
  for folder in ${NODE_LAB_KUBELETS:+"$NODE_LAB_KUBELETS"} "$cache"; do
    if [[ -x $folder/kubelet-$1 ]]; then echo "$folder/kubelet-$1" && return; fi
  done
  return 1
}

fetch_kubelet() {
  command -v micromamba >/dev/null ||
    die "kubelet $1 is missing: install micromamba, or set NODE_LAB_KUBELETS to a folder with an executable kubelet-$1"
  micromamba create -q -y -p "$cache/conda" -c conda-forge --no-deps "kubernetes-node=$1"
  cp "$cache/conda/bin/kubelet" "$cache/kubelet.tmp"
  mv "$cache/kubelet.tmp" "$cache/kubelet-$1"
  rm -rf "$cache/conda"
}

# fetch_control_plane VERSION: its programs, and one key pair for both TLS and the pods' tokens.
fetch_control_plane() {
  local folder=$cache/control-plane.tmp
  command -v micromamba >/dev/null || die 'the control plane comes from conda-forge: install micromamba'
  need openssl openssl
  micromamba create -q -y -p "$cache/conda" -c conda-forge --no-deps "kubernetes-server=$1" "kubernetes-client=$1" etcd
  mkdir -p "$folder"
  cp "$cache"/conda/bin/{etcd,kube-apiserver,kube-controller-manager,kube-scheduler,kubectl} "$folder/"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 3650 -subj /CN=lab \
    -addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1 -addext basicConstraints=CA:FALSE \
    -keyout "$folder/key.pem" -out "$folder/certificate.pem" 2>/dev/null
  rm -rf "$cache/control-plane-$1"
  mv "$folder" "$cache/control-plane-$1"
  rm -rf "$cache/conda"
}

# Some nested hypervisors offer a /dev/kvm under which an ordinary kernel hangs. Given no disk, a
# kernel that works gets as far as missing its root within a second or two.
kvm_works() {
  local console
  console=$(timeout -s KILL 15 qemu-system-x86_64 -accel kvm -cpu host -smp 2 -m 256 -nodefaults -nic none \
    -display none -no-reboot -kernel "$kernel" -append 'quiet console=ttyS0 panic=-1' \
    -serial stdio </dev/null 2>&1)
  [[ $console == *'Unable to mount root fs'* ]]
}

# accelerator: prints kvm or tcg.
accelerator() {
  local answer
  answer=$cache/accelerator-$(uname -r)
  if [[ -n ${NODE_LAB_ACCEL:-} ]]; then
    echo "$NODE_LAB_ACCEL"
  elif [[ ! -w /dev/kvm ]]; then
    echo tcg
  else
    [[ -s $answer ]] || { if kvm_works; then echo kvm; else echo tcg; fi; } >"$answer"
    cat "$answer"
  fi
}
