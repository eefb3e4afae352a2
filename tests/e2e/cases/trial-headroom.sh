# shellcheck shell=bash
# Beside a kubelet that is 50 MiB above its eviction threshold, looking at the node evicts nothing.
#
# cgroup: v2 v1
# kubelets: 1.34.3

threshold=750
prepare_node 1.34.3 systemd
cat >>/var/lib/kubelet/config.yaml <<YAML
evictionHard: {memory.available: ${threshold}Mi}
kernelMemcgNotification: $([[ $CGROUP == v1 ]] && echo true || echo false)
YAML
# The kubelet then measures every second, and logs what it finds.
echo 'KUBELET_EXTRA_ARGS=--housekeeping-interval=1s --vmodule=helpers=3' >/etc/default/kubelet
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
pods=$(pod_pids)

trial() { kubelet-guard check --only kubelet-settings; }
has_reclaimed() { kubelet_said 'attempting to reclaim'; }

# available: memory.available in MiB, by the formula of Kubernetes' manual.
available() {
  local total used
  total=$(awk '/^MemTotal/ {print $2}' /proc/meminfo)
  if [[ $CGROUP == v2 ]]; then
    used=$(awk '/^(anon|file) / {n += $2} /^inactive_file / {n -= $2} END {printf "%d", n / 1024}' /sys/fs/cgroup/memory.stat)
  else
    used=$(awk 'NF == 1 {n += $1} /^total_inactive_file / {n -= $2} END {printf "%d", n / 1024}' /sys/fs/cgroup/memory/memory.{usage_in_bytes,stat})
  fi
  echo $(((total - used) / 1024))
}

# leave MIB: grows or shrinks a file in memory until that much is available.
leave() {
  local size=$(($(stat -c %s /mnt/ballast) / 1048576 + $(available) - $1))
  truncate -s "${size}M" /mnt/ballast && fallocate -l "${size}M" /mnt/ballast
}

step 'with room'
expect 'the kubelet is tried' not matches "$(trial)" 'kubelet-settings'
# The guard's own pages and those of the tools are in the working set from here on.
kubelet-guard check >/dev/null

step '50 MiB above the threshold'
mount -t tmpfs -o size=100% tmpfs /mnt && touch /mnt/ballast
leave $((threshold + 50))
sleep 15
leave $((threshold + 50))
echo "available: $(available) MiB; the kubelet: $(kubelet_log | grep -a 'signal="memory.available".*capacity' | tail -n 1 | grep -o 'available="[^"]*"')"
must 'that alone causes no reclaim' not has_reclaimed
(while :; do available && sleep 0.2; done >/out/available.txt) &
sampler=$!
for _ in {1..10}; do kubelet-guard check; done >/out/checks.txt
expect_eq 'each of ten checks says why it made no trial' 10 "$(grep -c 'not tried: too little free memory' /out/checks.txt)"
expect 'the timer runs' systemctl start kubelet-guard.service
sleep 12
kill $sampler
least=$(sort -n /out/available.txt | head -n 1)
expect "the node stays above the threshold: $least MiB at the least" test "$least" -gt $threshold
expect 'the kubelet reclaims nothing' not has_reclaimed
expect_eq 'the pod runs on' "$pods" "$(pod_pids)"

step 'with room again'
rm /mnt/ballast
expect 'the kubelet is tried' not matches "$(trial)" 'kubelet-settings'
