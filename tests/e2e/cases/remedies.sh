# shellcheck shell=bash
# The remedies that need real controllers or systemd, or that change the whole machine, work when
# they are pasted. The matrix shows that these faults stop a kubelet.
#
# cgroup: hybrid v2
# kubelets: 1.29.4
# files: ../../bench/stack.sh

# shellcheck source=bench/stack.sh
. /opt/lab/stack.sh

CG=/sys/fs/cgroup

faults_of() { kubelet-guard check --only "$1" --output json | jq -c '[.findings[] | select(.severity != "info")]'; }

# remedy_of CHECK
remedy_of() { faults_of "$1" | jq -r '.[0].remedy'; }

# follow CHECK: its first command clears its finding. The guard's own status also counts other faults.
follow() {
  local command
  command=$(commands_in "$(remedy_of "$1")" | head -n 1)
  expect "$1 advises: $command" test -n "$command" || { faults_of "$1" && return; }
  eval "$command" >>/out/pasted.txt 2>&1
  expect_eq 'that clears it' '[]' "$(faults_of "$1")"
}

# configure DRIVER LINE...: the kubelet's configuration has these lines, and no earlier ones.
configure() { { sed "s/^cgroupDriver:.*/cgroupDriver: $1/" /tmp/config.yaml && printf '%s\n' "${@:2}"; } >/var/lib/kubelet/config.yaml; }

# frozen_pod HIERARCHY FILE STATE: a pod whose token went four minutes ago, beside a stand-in kubelet.
frozen_pod() {
  local uid=0f3c6a52-7d1e-4b9a-8c55-2e6f1a9b7d40 kubelet
  local pod=/var/lib/kubelet/pods/$uid cgroup=$CG/$1/kubepods/pod$uid
  configure cgroupfs
  mkdir -p $pod/{containers/app,volumes/kubernetes.io~projected} "$cgroup"
  touch -d '4 minutes ago' $pod/volumes/*
  echo "$3" >"$cgroup/$2"
  cp /bin/sleep /usr/local/bin/kubelet
  /usr/local/bin/kubelet 600 &
  kubelet=$!
  local check=(kubelet-guard check --only stuck-pod --output json --kubelet-version 1.29.4 -- kubelet --cgroup-driver=cgroupfs)
  "${check[@]}" >/out/frozen.json
  expect 'a frozen cgroup is named' grep 'its cgroup is frozen' /out/frozen.json
  expect 'its remedy works' paste_commands "$(jq -r '.findings[0].remedy' /out/frozen.json)"
  expect 'and thaws it' grep -xE '0|THAWED' "$cgroup/$2"
  rmdir "$cgroup"
  expect_eq 'the pod is gone with its cgroup' '[]' "$("${check[@]}" | jq -c .findings)"
  kill $kubelet
  rm -r $pod /usr/local/bin/kubelet
}

is_collapsed() { (($(stacked_mounts) == 2)); }

[[ ${CGROUP:?} != v2 ]] || override containerd.service '[Service]' Delegate=no
prepare_node 1.29.4 systemd
cp /var/lib/kubelet/config.yaml /tmp/config.yaml

if [[ $CGROUP == hybrid ]]; then
  step 'the pod root'
  systemctl start kubepods.slice
  mkdir -p $CG/{cpu,cpuset,memory,pids,hugetlb}/kubepods.slice
  rmdir $CG/systemd/kubepods.slice
  follow cgroup-root
  configure cgroupfs
  mount -o remount,bind,ro $CG/memory
  follow cgroup-root

  step 'a frozen pod'
  frozen_pod freezer freezer.state FROZEN
  return 0
fi

step 'cgroups'
follow cpuset
configure systemd 'cgroupRoot: /fleet'
follow cgroup-root
configure systemd 'kubeReserved: {cpu: 100m}' 'kubeReservedCgroup: /reserved' 'enforceNodeAllocatable: [pods, kube-reserved]'
follow reserved-cgroups
configure cgroupfs 'cgroupRoot: /plain/node'
mkdir -p $CG/plain/node
follow cgroup-controllers

step 'the host'
configure systemd 'protectKernelDefaults: true'
sysctl -qw kernel.panic=0 vm.overcommit_memory=0
follow sysctls
dd if=/dev/zero of=/swap bs=1M count=4 status=none && chmod 600 /swap && mkswap -q /swap && swapon /swap
follow swap
rm /dev/kmsg
follow kmsg
for limit in instances watches; do
  sysctl -qw fs.inotify.max_user_$limit=1
  follow inotify
done
sysctl -qw fs.mount-max=$(($(wc -l </proc/1/mountinfo) + 2))
follow mount-count
sysctl -qw fs.mount-max=100000

step 'a failed mount scope'
systemd-run -q '--description=Kubernetes transient mount for /run/failed' --unit failed -p RuntimeMaxSec=1 --scope -- sleep 600
expect 'it has failed' wait_for "$MAX_WAIT" systemctl is-failed failed.scope
follow scope-leak

step 'a stack that comes back'
build_stack 5
mapfile -t commands < <(commands_in "$(remedy_of mount-stack)" | grep -E 'watch|timer')
expect_eq 'two commands keep it small' 2 "${#commands[@]}"
bash -c "${commands[0]}" >/out/watch.txt 2>&1 &
expect "${commands[0]} collapses it" wait_for 60 is_collapsed
kill $!
expect "${commands[1]} works" bash -c "${commands[1]}"
expect 'the timer runs' systemctl is-active kubelet-guard.timer
systemctl stop kubelet-guard.timer

step 'a frozen pod'
frozen_pod '' cgroup.freeze 1
