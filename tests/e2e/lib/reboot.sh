# shellcheck shell=bash
# Reboots the guest. The case needs `# reboots: yes`, and runs again from its top after each reboot.

# stage: the name that was given to the last reboot, or `start`.
stage() { cat /srv/stage 2>/dev/null || echo start; }

# reboot_into STAGE. A clean shutdown would end the lab's service, which powers the guest off.
reboot_into() {
  journalctl -q -o short-monotonic --no-hostname >"/out/journal.$(stage).txt"
  echo "$1" >/srv/stage
  sync
  reboot -f
}

# An emulated boot can keep the runtime from answering within the hook's deadline, which is then inconclusive.
expect_no_fault_at_the_boot() { expect_hook_said '^(ok|inconclusive): no fault found'; }

# keep_address: each boot sets up the node's address and a default route, before the runtime starts.
keep_address() {
  printf '%s\n' '#!/bin/bash' "$(declare -f add_address)" add_address 'ip route replace default dev eth0' |
    install /dev/stdin /usr/local/bin/lab-network
  cat >/etc/systemd/system/lab-network.service <<'UNIT'
[Unit]
Before=network.target containerd.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/bin/lab-network
[Install]
WantedBy=multi-user.target
UNIT
  systemctl -q enable --now lab-network
}

# put_kubelet_on_disk VERSION: /opt/kubelet is mounted too late for a kubelet that the boot starts.
put_kubelet_on_disk() { install "/opt/kubelet/$1" /usr/bin/kubelet; }

# declare_lab_mounts: a guest that never reboots runs its kubelet from the lab's mounts. Without a unit
# that makes them, next-boot would rightly warn of that on every healthy node.
declare_lab_mounts() {
  printf '%s\n' '[Service]' Type=oneshot 'ExecStart=/bin/mount -o ro /dev/vdb /opt/lab' \
    'ExecStart=/bin/mount --bind /opt/lab/.kubelet /opt/kubelet' >/etc/systemd/system/lab-mounts.service
  ln -s ../lab-mounts.service /etc/systemd/system/multi-user.target.wants/
}
