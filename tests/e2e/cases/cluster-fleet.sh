# shellcheck shell=bash
# The kustomize base: the node's condition, what the pod's token may do, and the requests of a fault.
#
# cgroup: v2
# kubelets: 1.34.3
# control-plane: 1.34.3
# files: ../../packaging
# before: cp "${GUARD_IMAGE:?run make image}" "$CASE_IN/image.tar"
# timeout: 2400

export PATH=$CONTROL_PLANE:$PATH KUBECONFIG=$KUBECONFIG_FILE
grant=/opt/lab/packaging/grant-node-condition

condition() { kubectl get --raw /api/v1/nodes/node | jq -r '.status.conditions[] | select(.type == "KubeletRestartUnsafe") | '"$1"; }
condition_is() { sleep 4 && [[ $(condition '"\(.status) \(.reason)"') == "$1" ]]; }
expect_condition() { expect "the condition is $1" wait_for "$MAX_WAIT" condition_is "$1" || { condition . && watcher_log; }; }
has_the_right() { kubectl auth can-i -q patch nodes --subresource status --as "$GUARD_ACCOUNT"; }
requests() { jq -s 'map(select(.userAgent | startswith("kubelet-guard/"))) | length' /out/audit.json; }

# as_the_pod NODE PATCH
as_the_pod() {
  kubectl --token "$(cat "/proc/$(watcher)/root/var/run/secrets/kubernetes.io/serviceaccount/token")" \
    patch -f - --subresource status --patch "$2" <<<"{apiVersion: v1, kind: Node, metadata: {name: $1}}" 2>&1
}

# expect_denied WHAT NODE PATCH
expect_denied() { expect "the token is refused $1" matches "$(as_the_pod "$2" "$3")" 'denied request: kubelet-guard may'; }

status_with() { echo "{\"status\": {\"conditions\": [{\"type\": \"$1\", \"status\": \"False\"}]}}"; }

start_cluster 1.34.3 shop
rm /usr/bin/kubelet-guard
must 'the image is imported' ctr -n k8s.io images import /opt/lab/image.tar
start_daemon_sets
kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}'
# An overlay, for a look every half minute.
mkdir /opt/overlay
cat >/opt/overlay/kustomization.yaml <<'YAML'
resources: [../lab/packaging]
patches:
  - target: {kind: DaemonSet}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--interval=30"}]'
YAML

step 'a cluster that refuses the policy'
jq -n '{apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: {name: "installer"},
  rules: [{apiGroups: ["", "apps", "rbac.authorization.k8s.io", "scheduling.k8s.io"], resources: ["*"], verbs: ["*"]}]}' | kubectl create -f -
kubectl create clusterrolebinding installer --clusterrole installer --user installer
applied=$(kubectl --as installer apply -k /opt/overlay 2>&1)
must 'kubectl apply is refused the policy' matches "$applied" 'validatingadmissionpolicies.* is forbidden'
must 'and goes on' matches "$applied" 'daemonset.apps/kubelet-guard created'
expect 'nothing is granted' not $grant
expect 'the guard has no new right' not has_the_right
must 'its pod says so' wait_for $((2 * MAX_WAIT)) watcher_said 'condition is not kept'

step 'a cluster that takes it'
must 'the base is applied' kubectl apply -k /opt/overlay
expect 'that alone gives no right' not has_the_right
must 'the second step does' wait_for "$MAX_WAIT" $grant
kubectl -n kubelet-guard rollout restart daemonset/kubelet-guard
expect_condition 'False NoFaultFound'
kubectl get nodes -o 'custom-columns=NODE:.metadata.name,UNSAFE:.status.conditions[?(@.type=="KubeletRestartUnsafe")].status'

step 'a broken flag'
kubelet=$(pgrep -x kubelet) before=$(requests)
echo KUBELET_EXTRA_ARGS=--container-runtime=s3cret >/etc/default/kubelet
expect_condition 'True KubeletSettings'
found=$SECONDS
condition .message
expect_eq 'the kubelet still runs' "$kubelet" "$(pgrep -x kubelet)"
expect_event node KubeletSettings
expect 'neither quotes it' not matches "$(condition . && guards_events)" 'container-runtime|s3cret'

step "the pod's token"
expect_denied 'another node' other "$(status_with KubeletRestartUnsafe)"
expect_denied 'another condition' node "$(status_with Ready)"
expect_denied 'a new condition' node "$(status_with Other)"
expect_denied 'a label' node '{"metadata": {"labels": {"a": "b"}}}'
expect_denied 'the loss of a label' node '{"metadata": {"labels": {"kubernetes.io/os": null}}}'
expect_denied 'an address' node '{"status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.9"}]}}'

step 'ten minutes of that fault'
sleep $((found + 570 - SECONDS))
expect_eq 'it has cost two requests' 2 $(($(requests) - before))
heartbeat=$(condition .lastHeartbeatTime)
sleep 60
expect 'then the heartbeat is renewed' test "$(condition .lastHeartbeatTime)" \> "$heartbeat"

step 'mended'
mended=$(date -u +%FT%TZ)
rm /etc/default/kubelet
expect_condition 'False NoFaultFound'
expect 'by a look that began after the edit' test "$(condition .lastHeartbeatTime)" \> "$mended"

step 'a mount inside an emptyDir'
shop_pod writer 'volume({emptyDir: {}})' | create
must 'its pod runs' wait_for "$MAX_WAIT" all_run
note_uids
mkdir "$(volume_of writer)/host" && mount --bind /srv/volumes/writer "$(volume_of writer)/host"
expect_event writer StuckPod 'will erase'

step 'the guard stops'
watcher_log >/out/watch.txt
kubectl -n kubelet-guard patch daemonset kubelet-guard --patch '{"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}}'
expect_condition 'Unknown GuardStopped'
