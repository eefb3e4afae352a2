# shellcheck shell=bash
# Eight faults that only a reboot shows are foreseen. After the reboot each of them, in turn, stops the
# kubelet. After the printed remedies the node comes back.
#
# cgroup: v2
# also: debian-11/hybrid/ debian-14/v2/
# kubelets: 1.25.3 1.34.3
# before: mkfs.ext4 -q -F "$CASE_IN/disk.img" 32M >/dev/null
# reboots: yes
# timeout: 1500

VERSION=1.34.3
[[ $GUEST != debian-11 ]] || VERSION=1.25.3
FAULTS='cri-turned-off mount-does-not-last not-enabled path-on-tmpfs swap-returns sysctl-reverts'

make_the_file() { echo KUBELET_EXTRA_ARGS=--v=1 >/run/node.env; }
make_the_link() { ln -s /run/containerd/containerd.sock /run/dockershim.sock; }
mount_the_disk() { mount -o loop /srv/disk.img /var/lib/kubelet; }
turn_the_cri_off() { sed -i '1a disabled_plugins = [\n  "io.containerd.grpc.v1.cri",\n]' /etc/containerd/config.toml; }
has_all_faults() {
  reported "$1" '[.findings[] | select(.check == "next-boot" and .severity == "'"$2"'")] | length == 8'
}

# A person who starts the kubelet right after a boot cannot be told from a program of that boot.
is_long_after_the_boot() {
  (($(cut -d. -f1 /proc/uptime) > $(systemctl show -P FinishTimestampMonotonic) / 1000000 + 61))
}

add_faults() {
  systemctl stop kubelet
  cp /opt/lab/disk.img /srv/ && mkdir /srv/moved && mv /var/lib/kubelet/* /srv/moved/
  mount_the_disk && mv /srv/moved/* /var/lib/kubelet/
  make_the_file && drop_in node '[Service]' EnvironmentFile=/run/node.env
  make_the_link && sed -i s,/run/containerd/containerd.sock,/run/dockershim.sock, /var/lib/kubelet/kubeadm-flags.env
  echo '/swapfile none swap sw 0 0' >>/etc/fstab
  rm /etc/sysctl.d/90-kubelet.conf
  systemctl -q disable kubelet containerd
  turn_the_cri_off
  must 'the kubelet runs with all of them' restart_kubelet
}

case $(stage) in
  start)
    start_lasting_node $VERSION
    expect_foreseen 'a healthy node has no finding' ''

    step 'eight faults'
    add_faults
    wait_for "$MAX_WAIT" is_conclusive plain
    expect 'check warns of each' has_all_faults plain warning
    expect 'and finds no error' reported plain 'all(.findings[]; .severity != "error")'
    expect_foreseen 'check --reboot names them' "$FAULTS"
    expect 'as errors' has_all_faults last error
    kubelet-guard check --reboot --only next-boot | tee /out/faults.txt
    reboot_into faults
    ;;
  faults)
    step 'after the reboot'
    must 'the boot ends' wait_for "$MAX_WAIT" boot_has_ended
    expect_eq 'neither the kubelet nor its runtime runs' 'inactive inactive' "$(systemctl is-active kubelet containerd | xargs)"
    expect 'without the file in /run, systemd does not start it' not systemctl start kubelet
    make_the_file
    expect_kubelet_fails 'config.yaml'
    mount_the_disk
    systemctl start containerd
    expect_kubelet_fails 'dockershim.sock|swap on'
    make_the_link
    expect_kubelet_fails 'unknown service|swap on'
    cp /etc/containerd/config.toml /srv/without-cri.toml
    sed -i '2,4d' /etc/containerd/config.toml && systemctl restart containerd
    expect_kubelet_fails 'swap on'
    swapoff -a
    expect_kubelet_fails 'invalid kernel flag'
    sysctl -q -w vm.overcommit_memory=1 kernel.panic=10 kernel.panic_on_oops=1
    wait_for "$MAX_WAIT" is_long_after_the_boot
    must 'set up by hand again, it starts' restart_kubelet
    cp /srv/without-cri.toml /etc/containerd/config.toml

    step 'the remedies'
    expect_foreseen 'a start by hand is no evidence' "$FAULTS"
    paste_remedies last
    expect_foreseen 'no finding is left' ''
    reboot_into remedies
    ;;
  remedies)
    step 'after the remedies and a reboot'
    expect 'the pod comes back by itself' wait_for "$MAX_WAIT" pods_running 1
    expect_foreseen 'and there is no finding' ''
    ;;
esac
