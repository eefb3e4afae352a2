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
# The kubelet then has fresh figures for each decision, and logs them.
echo 'KUBELET_EXTRA_ARGS=--housekeeping-interval=1s --vmodule=helpers=3' >/etc/default/kubelet
add_pod first
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1
pods=$(pod_pids)

measurements() { kubelet_log | grep -a 'signal="memory.available".*capacity'; }
has_measured() { (($(measurements | wc -l) >= $1)); }
# The kubelet decides every ten seconds. Its second decision from now rests on newer figures than these.
await_decision() { must 'the kubelet has measured again' wait_for "$MAX_WAIT" has_measured $(($(measurements | wc -l) + 2)); }
timer_has_noted() { systemctl start kubelet-guard.service && jq -e ".trial.outcome | $1" /run/kubelet-guard/trial.json; }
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
expect_trial_passes with-room
# The guard's own pages and those of the tools are in the working set from here on.
kubelet-guard check >/dev/null

step '50 MiB above the threshold'
mount -t tmpfs -o size=100% tmpfs /mnt && touch /mnt/ballast
leave $((threshold + 100))
await_decision
leave $((threshold + 50))
await_decision
echo "available: $(available) MiB; the kubelet: $(measurements | tail -n 1 | grep -o 'available="[^"]*"')"
must 'that alone causes no reclaim' not has_reclaimed
(while :; do available && sleep 0.2; done >/out/available.txt) &
sampler=$!
for round in {1..10}; do save_report "short-$round"; done
expect_eq 'each of ten checks says that it made no trial and asked no systemd' 10 \
  "$(jq -s 'map(select([.findings[].cause] == ["not-tried", "reboot-not-judged"])) | length' /out/short-*.check.json)"
expect 'nor does the timer make one' wait_for "$MAX_WAIT" timer_has_noted 'has("not-tried")'
await_decision
kill $sampler
least=$(sort -n /out/available.txt | head -n 1)
expect "the node stays above the threshold: $least MiB at the least" test "$least" -gt $threshold
expect 'the kubelet reclaims nothing' not has_reclaimed
expect_eq 'the pod runs on' "$pods" "$(pod_pids)"

step 'with room again'
leave $((threshold + 1000))
expect 'the timer makes the trial that it had put off' wait_for "$MAX_WAIT" timer_has_noted '. == "passed"'

step 'what a trial would have done'
# One takes 100 MiB.
leave $((threshold - 50))
expect 'the kubelet reclaims' wait_for "$MAX_WAIT" has_reclaimed
