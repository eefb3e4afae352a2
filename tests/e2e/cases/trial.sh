# shellcheck shell=bash
# Trials change nothing on a node with pods. They foresee an upgrade, and explain a crash loop.
#
# cgroup: v2
# kubelets: 1.25.3 1.34.3
# files: files/hostile-kubelet
# timeout: 2400

lock=/run/lock/kubelet
prepare_node 1.25.3 systemd
echo "KUBELET_EXTRA_ARGS=--container-runtime=remote --lock-file=$lock --exit-on-lock-contention" >/etc/default/kubelet
# Go's garbage collector is slow under emulation.
echo GOGC=off >>/etc/default/kubelet
cat >/etc/kubernetes/manifests/keeper.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: keeper}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  volumes:
  - {name: disk, emptyDir: {}}
  - {name: memory, emptyDir: {medium: Memory}}
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    command: [sh, -c, 'echo kept >/disk/data; echo kept >/memory/data; exec sleep 86400']
    volumeMounts:
    - {name: disk, mountPath: /disk}
    - {name: memory, mountPath: /memory}
YAML
must 'the kubelet starts' restart_kubelet
must 'a pod runs' wait_for "$MAX_WAIT" pods_running 1

node_state() {
  echo "kubelet $(systemctl show -P MainPID kubelet), pods $(pod_pids)"
  cut -d' ' -f1,4,5 /proc/1/mountinfo
  find /sys/fs/cgroup/kubepods.slice -type d
  find /var/lib/kubelet /etc/kubernetes -type f -printf '%p %s %i\n'
  cat /var/lib/kubelet/pods/*/volumes/*/*/data
  sysctl kernel.panic kernel.hostname vm.overcommit_memory net.ipv4.ip_nonlocal_bind
  grep -c . /proc/keys /proc/sysvipc/shm
  dmesg | grep -c 'hostile\|sysrq'
  pgrep -u 65521
}

trial() { kubelet-guard check --only kubelet-settings "$@"; }
refuses() { matches "$(trial "${@:2}")" "The kubelet says: .*$1"; }

step 'an upgrade with the old flags'
expect_trial_passes installed
expect '1.34 would refuse a flag' refuses 'unknown flag: --container-runtime' --kubelet-binary /opt/kubelet/1.34.3
expect 'a version alone is no answer' matches "$(trial --kubelet-version 1.99)" '^inconclusive: '
ln -sf /opt/kubelet/1.34.3 /usr/bin/kubelet
install_guard
override kubelet.service '[Service]' Restart=always RestartSec=2
systemctl restart kubelet
hook_quotes() { matches "$(journalctl -q -o cat -t kubelet-guard)" 'The kubelet says: .*unknown flag'; }
expect 'it does, and the hook names the cause' wait_for "$MAX_WAIT" hook_quotes
crash_loop_is_quoted() { matches "$(kubelet-guard check --only kubelet-unit)" 'The kubelet says: .*unknown flag'; }
expect 'check quotes the last start' wait_for "$MAX_WAIT" crash_loop_is_quoted
expect 'and fails' not kubelet-guard check --only kubelet-unit
expect 'no snapshot has those words' not matches "$(kubelet-guard snapshot)" 'unknown flag'
sed -i 's/--container-runtime=remote //' /etc/default/kubelet
override kubelet.service '[Service]'
expect_trial_passes without-the-flag
# The new kubelet gives the static pod another UID, and so starts it anew.
old_pod=$(echo /var/lib/kubelet/pods/*)
must 'and it starts' restart_kubelet
has_replaced_the_pod() { [[ ! -e $old_pod ]] && pods_running 1 && cat /var/lib/kubelet/pods/*/volumes/*/memory/data; }
must 'the pod runs' wait_for "$MAX_WAIT" has_replaced_the_pod

step 'an edit that will break the next restart'
echo 'featureGates: {CSIMigration: true}' >>/var/lib/kubelet/config.yaml
edited=$SECONDS
alerts() { matches "$(trial --output npd)" 'refuses a feature gate'; }
expect 'monitoring lets an edit settle' not alerts

step 'a stand-in kubelet that tries each hazard'
before=$(node_state)
hostile=(kubelet-guard check --only kubelet-settings -- /var/tmp/kubelet -c ". /opt/lab/hostile-kubelet" kubelet --cloud-config=/opt/lab/hostile-kubelet "--client-ca-file=$lock" "--lock-file=$lock")
# A kubelet's binary has the name of its Go package in it.
install -m 755 <(cat /bin/bash && echo k8s.io/kubernetes/cmd/kubelet) /var/tmp/kubelet
said=$(VICTIMS="$(pod_pids) $(systemctl show -P MainPID kubelet)" "${hostile[@]}" 9</var/lib/kubelet)
expect 'it ran, and nothing succeeded' matches "$said" 'says: Error: tried [1-9][0-9]*, succeeded:$' || echo "$said"
expect "one that eats memory is ended within the guard's own limit" \
  matches "$(GREED=1 systemd-run -q --scope -p MemoryMax=260M "${hostile[@]}")" 'too much memory'
LINGER=1 "${hostile[@]}" >/dev/null &
guard=$!
expect 'one that lingers runs' wait_for 60 pgrep -u 65521
expect 'it does not pass for a kubelet' equal "$(systemctl show -P MainPID kubelet)" "$(pidof kubelet)"
expect 'its binary can be replaced meanwhile' cp /bin/bash /var/tmp/kubelet
{ kill -KILL $guard && wait $guard; } 2>/dev/null
expect 'it is gone with the guard' wait_for 20 not pgrep -u 65521
expect_eq 'nothing has changed' "$before" "$(node_state)"

step 'the edit has settled'
sleep $((SECONDS < edited + 62 ? edited + 62 - SECONDS : 0))
expect 'monitoring raises the alert' alerts
sed -i '$d' /var/lib/kubelet/config.yaml

step '100 trials'
before=$(node_state)
# Two at a time, as when an operator and the timer meet.
passed=$(seq 100 | xargs -P 2 -I{} kubelet-guard check --only kubelet-settings | grep -c '^ok: .* passes its trial')
expect_eq 'all pass' 100 "$passed"
expect_eq 'nothing has changed' "$before" "$(node_state)"
