# shellcheck shell=bash
# What the cases of the check next-boot share.

# start_lasting_node VERSION: a node with one pod that comes back from a reboot. Only root may read its files.
start_lasting_node() {
  prepare_node "$1" systemd
  rm /usr/bin/kubelet && put_kubelet_on_disk "$1"
  keep_address
  echo 'protectKernelDefaults: true' >>/var/lib/kubelet/config.yaml
  printf '%s\n' vm.overcommit_memory=1 kernel.panic=10 kernel.panic_on_oops=1 >/etc/sysctl.d/90-kubelet.conf
  sysctl -q -p /etc/sysctl.d/90-kubelet.conf
  chmod 600 /etc/containerd/config.toml /etc/systemd/system/kubelet.service{,.d/*} /lib/systemd/system/containerd.service
  chmod 700 /etc/systemd/system/kubelet.service.d
  dd if=/dev/zero of=/swapfile bs=1M count=8 status=none && chmod 600 /swapfile && mkswap /swapfile >/dev/null
  systemctl daemon-reload
  add_pod first
  must 'the kubelet starts' restart_kubelet
  must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
}

# foresee NAME: saves the report of `check --reboot` for next-boot alone.
foresee() { save_report "$1" --reboot --only next-boot; }

# expect_foreseen WHAT CAUSES: the next boot has exactly these causes, or none.
expect_foreseen() {
  foresee last
  expect_eq "$1" "$2" "$(causes last)" || jq -r '.findings[] | .summary, .remedy' /out/last.check.json
}

# paste_remedies NAME: runs each command that the remedies of that report print.
paste_remedies() {
  local command
  while read -r command; do
    expect "pasted: $command" bash -c "$command"
  done < <(jq -r '.findings[].remedy | split("`") | .[range(1; length; 2)]' "/out/$1.check.json")
}

# drop_in NAME LINE...: a drop-in of the kubelet's unit.
drop_in() {
  printf '%s\n' "${@:2}" >"/etc/systemd/system/kubelet.service.d/$1.conf"
  systemctl daemon-reload
}

boot_has_ended() { matches "$(systemctl is-system-running)" '^(running|degraded)$'; }
