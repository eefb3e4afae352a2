# shellcheck shell=bash
# The image and the manifest on a node that has nothing installed, and then beside the package.
#
# cgroup: v2
# kubelets: 1.34.3
# control-plane: 1.34.3
# files: ../../packaging/daemonset.yaml
# before: cp "${GUARD_IMAGE:?run make image}" "$CASE_IN/image.tar"
# timeout: 2400

account=/run/secrets/kubernetes.io/serviceaccount
guard=$STAGE/usr/bin/kubelet-guard

depth() { grep -c " $account " /proc/1/mountinfo; }
is_collapsed() { (($(depth) < 16)); }
watcher_has() { grep -qzx "$1" "/proc/$(watcher)/environ"; }
in_pod() { ctr -n k8s.io task exec --exec-id "e$RANDOM" "$(grep -oE '[0-9a-f]{64}' "/proc/$(watcher)/cgroup")" /usr/bin/kubelet-guard "$@"; }
metrics() { (exec 5<>/dev/tcp/127.0.0.1/9847 && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&5 && cat <&5); }
has_metric() { matches "$(metrics)" "^kubelet_guard_$1"; }

start_cluster 1.34.3 red
rm /usr/bin/kubelet-guard
must 'the image is imported' ctr -n k8s.io images import /opt/lab/image.tar
start_daemon_sets

step 'a healthy cluster'
sed 's/# \(- name: KUBELET_GUARD_LISTEN\|  value: ":9847"\)/\1/' /opt/lab/daemonset.yaml >/tmp/daemonset.yaml
must 'the manifest is applied' kubectl apply -f /tmp/daemonset.yaml
must 'its pod has looked at the node' wait_for $((2 * MAX_WAIT)) has_metric mounts
# The kubelet's settings are new, so the first condition waits a minute for their trial.
expect 'it has no permission for the condition, and says so' wait_for "$MAX_WAIT" watcher_said 'condition is not kept.*403'
expect 'it finds nothing' not matches "$(metrics)" '^kubelet_guard_findings.* [1-9]' || watcher_log
expect 'without --host the guard says where it is' matches "$(in_pod check --output json)" '"cause":"foreign-container"'
in_pod check --host --output json >/out/host.check.json
expect 'with it, it judges the node' reported host '.kubelet.cgroup_driver == "systemd" and all(.findings[]; .severity == "info")'
expect 'chroot /host says so too' matches "$(unshare -m sh -c "mount --rbind / /mnt && chroot /mnt $guard check --output json")" \
  '"cause":"foreign-container"'
expect 'it serves under 40 series' test "$(metrics | grep -c ^kubelet_guard_)" -lt 40
expect_eq 'there is no Event' '[]' "$(guards_events | jq -c .items)"
expect 'it has stored nothing on the node' test ! -e /var/lib/kubelet-guard

step "the report's pod, in report mode"
create_pod red/crasher /run:/run:Bidirectional
crash crasher 4
expect_event node MountStack 'red/crasher.*MODE=repair'
expect_event crasher MountStack
expect_eq 'the stack has 16 layers' 16 "$(depth)"
kubectl -n red describe pod crasher >/out/pod.txt
expect 'describe pod names the two volumes and the change' \
  grep -E "kubelet-guard .* /var$account .* Bidirectional volume /run.*HostToContainer" /out/pod.txt
expect 'describe node names the pod' matches "$(kubectl describe node node)" 'MountStack .*red/crasher'

step 'in repair mode'
kubectl -n kubelet-guard set env daemonset/kubelet-guard KUBELET_GUARD_MODE=repair
must 'the pod is replaced' wait_for $((2 * MAX_WAIT)) watcher_has KUBELET_GUARD_MODE=repair
expect 'the stack is collapsed' wait_for "$MAX_WAIT" is_collapsed
crash crasher 4
expect 'and again' wait_for "$MAX_WAIT" is_collapsed
expect_event node MountStackRepaired
expect_eq 'the pod reads its own token' red "$(cat "$(root_of red/crasher)$account/namespace")"

step 'without the API server'
systemctl kill -s KILL kube-controller-manager kube-scheduler
systemctl kill -s STOP kube-apiserver
crash crasher 4
expect 'repairs go on while it hangs' wait_for "$MAX_WAIT" is_collapsed
systemctl kill -s CONT kube-apiserver
expect 'the counter has all three' has_metric 'outcomes_total\{check="mount-stack",outcome="repaired"\} 3$'
expect 'history names the pod' matches "$(in_pod history --host)" 'watch repaired: .*red/crasher'

step 'beside the package'
install_guard
exec 6</run/kubelet-guard/lock && flock 6
crash crasher 4
sleep 10
expect_eq "the pod waits for the node's lock" 16 "$(depth)"
systemctl --no-block restart kubelet
expect 'the hook comes' wait_for "$MAX_WAIT" pgrep -f 'kubelet-guard fix --pre-start'
sleep 3
expect_eq 'and waits too' 16 "$(depth)"
exec 6<&-
expect 'then the stack goes' wait_for "$MAX_WAIT" is_collapsed
expect 'the kubelet comes up' wait_for "$MAX_WAIT" kubelet_said 'Starting Kubelet Plugin Manager'
expect_eq 'one of the two has repaired it, and neither has failed' '{"mount-stack":{"repaired":4}}' \
  "$(kubelet-guard history --output json | jq -c .totals)"
watcher_log >/out/watch.txt
kubelet-guard history >/out/history.txt

step 'at its end'
kill "$(watcher)"
is_counted() { guards_events | jq -e 'any(.items[]; .reason == "MountStackRepaired" and .count >= 3)'; }
expect 'one Event counts all the repairs' wait_for "$MAX_WAIT" is_counted || guards_events | jq -c '.items[] | [.reason, .count]'
