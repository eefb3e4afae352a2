# shellcheck shell=bash
# Set-ups that look as if they would not last give no finding, and come back from a reboot. Then what
# needs no reboot to be shown: a missing device, containerd's files, what a reboot clears, and monitoring.
#
# cgroup: v2
# kubelets: 1.34.3
# reboots: yes
# timeout: 1500

CONFIG=/etc/containerd/config.toml
NOTE=/run/kubelet-guard/next-boot.json

# boot_unit NAME LINE...: a service that runs at each boot, before the kubelet.
boot_unit() {
  printf '%s\n' '[Unit]' Before=kubelet.service '[Install]' WantedBy=multi-user.target \
    '[Service]' Type=oneshot RemainAfterExit=yes "${@:2}" >"/etc/systemd/system/$1.service"
  systemctl -q enable --now "$1"
}

milliseconds() {
  local began=${EPOCHREALTIME/./}
  "$@" >/dev/null
  echo $(((${EPOCHREALTIME/./} - began) / 1000))
}

add_look_alikes() {
  step 'swap and mounts'
  cat >>/etc/fstab <<'FSTAB'
/swapfile none swap noauto 0 0
UUID=11111111-1111-1111-1111-111111111111 /mnt/spare ext4 nofail,x-systemd.device-timeout=1 0 0
LABEL=rarely /mnt/rarely ext4 noauto,x-systemd.automount 0 0
192.0.2.1:/export /mnt/nfs nfs retry=0,x-systemd.mount-timeout=2 0 0
FSTAB
  expect_foreseen 'noauto, nofail, an automount and a network mount' ''
  sed -i 's/swap noauto/swap sw/' /etc/fstab
  expect_foreseen 'without noauto, swap is found' swap-returns
  drop_in swap '[Service]' 'ExecStartPre=/sbin/swapoff -a'
  expect_foreseen 'but not with swapoff in the unit' ''

  step 'files in /run, and a runtime that is disabled'
  echo 'f /run/by-tmpfiles.env' >/etc/tmpfiles.d/node.conf && systemd-tmpfiles --create node.conf
  printf '#!/bin/sh\necho A=1 >/run/by-script.env\n' | install /dev/stdin /usr/local/bin/make-env
  boot_unit by-script ExecStart=/usr/local/bin/make-env
  boot_unit by-daemon RuntimeDirectory=metadata WorkingDirectory=/run/metadata 'ExecStart=/bin/touch env'
  drop_in files '[Service]' EnvironmentFile=/run/{by-tmpfiles.env,by-script.env,metadata/env}
  systemctl -q disable containerd
  drop_in runtime '[Unit]' Wants=containerd.service
  expect_foreseen 'tmpfiles.d, a script, a RuntimeDirectory= and Wants=' ''

  step 'a kubelet that a program starts'
  systemctl -q disable kubelet
  # The guard cannot read what these do.
  cp /bin/systemctl /usr/local/bin/provision
  boot_unit nodeadm-run 'ExecStart=/usr/local/bin/provision start --no-block kubelet'
  expect_foreseen "EKS's unit" ''
  systemctl -q disable nodeadm-run
  boot_unit starter 'ExecStart=/bin/sh -c "systemctl start --no-block kubelet"'
  expect_foreseen "a unit's command" ''
  systemctl -q disable starter
  boot_unit unknown 'ExecStart=/usr/local/bin/provision start --no-block kubelet'
}

show_predictions() {
  step 'a missing device'
  echo 'UUID=22222222-2222-2222-2222-222222222222 /data ext4 defaults 0 2' >>/etc/fstab
  expect_foreseen 'it is foreseen' boot-device-missing
  capture device
  expect 'also from a snapshot' not kubelet-guard check --reboot --only next-boot --snapshot /out/device.snapshot
  expect "the detector's status is not touched" kubelet-guard check --only next-boot --output npd --fail-on warning
  expect 'the metric is 1' matches "$(kubelet-guard check --only next-boot --output prometheus)" '^kubelet_guard_reboot_unsafe 1$'
  expect 'fix leaves the check out' matches "$(kubelet-guard fix --skip kubelet-settings --output json)" '"next-boot","outcome":"not-run"'
  paste_remedies last

  step 'monitoring'
  local noted
  noted=$(cat $NOTE)
  expect 'after the remedy the metric is 0' matches "$(kubelet-guard check --only next-boot --output prometheus)" '^kubelet_guard_reboot_unsafe 0$'
  expect 'for systemd was asked again' not equal "$noted" "$(cat $NOTE)" >/dev/null
  noted=$(stat -c %i $NOTE)
  kubelet-guard fix --periodic --only next-boot
  expect_eq 'the timer does not ask while the files stay' "$noted" "$(stat -c %i $NOTE)"

  step "containerd's files"
  cp $CONFIG /srv/good.toml
  sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' $CONFIG
  expect_foreseen 'another driver' driver-changes
  paste_remedies last
  expect 'the remedy changes it back' cmp $CONFIG /srv/good.toml
  echo '[broken' >>$CONFIG
  expect_foreseen 'a syntax error' runtime-config-invalid
  expect 'with which containerd does not start' not systemctl restart containerd
  cp /srv/good.toml $CONFIG && systemctl reset-failed containerd && systemctl restart containerd

  step 'flags that do not last'
  echo 'KUBELET_EXTRA_ARGS=--max-pods=50' >/run/optional.env
  drop_in optional '[Service]' EnvironmentFile=-/run/optional.env
  expect_foreseen 'the kubelet does without an optional file' ''
  echo 'cpuCFSQuotaPeriod: 5ms' >>/var/lib/kubelet/config.yaml
  echo 'KUBELET_EXTRA_ARGS=--cpu-cfs-quota-period=100ms' >/run/optional.env
  expect_foreseen 'unless it overrides a setting that the kubelet refuses' settings-do-not-last
  sed -i /cpuCFSQuotaPeriod/d /var/lib/kubelet/config.yaml && rm /run/optional.env

  step 'what a reboot clears'
  install_guard
  must 'the kubelet starts' restart_kubelet
  add_stray
  cp /var/lib/kubelet/cpu_manager_state /srv/ && : >/var/lib/kubelet/cpu_manager_state
  save_report now --only nested-kubepods,checkpoints
  expect_eq 'a stray and a checkpoint are errors now' 'checkpoint-damaged stray-cgroup' "$(causes now)"
  expect "kured's command, in a network of its own, allows the reboot" wait_for "$MAX_WAIT" as_kured
  remove_hook
  expect 'without the hook, the checkpoint stays' not save_report unhooked --reboot --only checkpoints,next-boot
  expect 'and is named' has_cause unhooked checkpoint-damaged error
  cp /srv/cpu_manager_state /var/lib/kubelet/

  step 'a systemd that cannot be asked'
  mount --bind /bin/false /lib/systemd/systemd
  expect 'check passes' save_report mute --only next-boot
  expect 'and says that next-boot was not run' ended mute next-boot not-run
  expect 'check --reboot fails' not foresee mute
  umount /lib/systemd/systemd
}

as_kured() {
  touch /var/run/reboot-required
  unshare -n nsenter -m/proc/1/ns/mnt -- sh -c 'test -f /var/run/reboot-required && kubelet-guard check --reboot' >/out/kured.txt
}

case $(stage) in
  start)
    start_lasting_node 1.34.3
    add_look_alikes
    must 'the kubelet starts with all of them' restart_kubelet
    reboot_into look-alikes
    ;;
  look-alikes)
    step 'after the reboot'
    must 'the pod comes back by itself' wait_for "$MAX_WAIT" pods_running 1
    expect_foreseen 'this boot is evidence for the program that the guard cannot read' ''
    mv /etc/systemd/system/kubelet.service.d/swap.conf /srv/ && systemctl daemon-reload
    expect_foreseen 'but not for a drop-in that has since been removed' swap-returns
    mv /srv/swap.conf /etc/systemd/system/kubelet.service.d/ && systemctl daemon-reload
    for check in guard next-boot kubelet-settings; do
      echo "check --only $check: $(for _ in 1 2 3; do milliseconds kubelet-guard check --only $check; done | xargs) ms"
    done
    show_predictions
    ;;
esac
