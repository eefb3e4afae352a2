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

condition() { kubectl get --raw /api/v1/nodes/node | jq -r '.status.conditions[] | select(.type == "'"${TYPE:-KubeletRestartUnsafe}"'") | '"$1"; }
condition_is() { sleep 4 && [[ $(condition '"\(.status) \(.reason)"') == "$1" ]]; }
expect_condition() { expect "the condition is $1" wait_for "$MAX_WAIT" condition_is "$1" || { condition . && watcher_log; }; }
has_permission() { kubectl auth can-i -q patch nodes --subresource status --as "$GUARD_ACCOUNT"; }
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
expect 'the guard has no new permission' not has_permission
must 'its pod says so' wait_for $((2 * MAX_WAIT)) watcher_said 'condition is not kept'

step 'a cluster that takes it'
must 'the base is applied' kubectl apply -k /opt/overlay
expect 'that alone gives no permission' not has_permission
must 'the second step does' wait_for "$MAX_WAIT" $grant
kubectl -n kubelet-guard rollout restart daemonset/kubelet-guard
expect_condition 'False NoFaultFound'
TYPE=NodeRebootUnsafe expect_condition 'False NoFaultFound'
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

step 'fixed'
fixed=$(date -u +%FT%TZ)
rm /etc/default/kubelet
expect_condition 'False NoFaultFound'
expect 'by a look that began after the edit' test "$(condition .lastHeartbeatTime)" \> "$fixed"

step 'a kubelet that is not enabled'
systemctl -q disable kubelet
TYPE=NodeRebootUnsafe expect_condition 'True NextBoot'
expect_condition 'False NoFaultFound'
systemctl -q enable kubelet

step 'a mount inside an emptyDir'
for name in writer late; do shop_pod $name 'volume({emptyDir: {}})' | create; done
must 'its pod runs' wait_for "$MAX_WAIT" all_run
note_uids
mount_inside() { mkdir "$(volume_of "$1")/host" && mount --bind "/srv/volumes/$1" "$(volume_of "$1")/host"; }
mount_inside writer
expect_event writer StuckPod 'will erase'

step 'the same in a namespace that is being deleted'
refused_events() { jq -s 'map(select(.objectRef.resource == "events" and .responseStatus.code == 403)) | length' /out/audit.json; }
is_refused() { sleep 4 && (($(refused_events) > 0)); }
kubectl delete namespace shop --wait=false
mount_inside late
expect 'its Event is refused' wait_for "$MAX_WAIT" is_refused
sleep 20
expect_eq 'and not sent again' 1 "$(refused_events)"
watcher_log >/out/watch.txt

step 'a rollout beside a dead node'
daemon_set() { kubectl -n kubelet-guard "$1" daemonset/kubelet-guard "${@:2}"; }
roll_at_once() { daemon_set patch --patch "{\"spec\": {\"updateStrategy\": {\"rollingUpdate\": {\"maxUnavailable\": $1}}}}"; }
# No kubelet runs on either new node. The pod of `healthy` is reported ready in its place.
report_ready() {
  kubectl -n kubelet-guard get pods -o json |
    jq -r '.items[] | select(any(.spec.affinity | ..; . == "healthy")) | .metadata.name' |
    xargs -I{} kubectl -n kubelet-guard patch pod {} --subresource status \
      --patch '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}'
}
status_is() { report_ready && daemon_set get -o json | jq -e ".status | $1"; }
for name in dead healthy; do
  kubectl create -f - <<<"{apiVersion: v1, kind: Node, metadata: {name: $name, labels: {kubernetes.io/os: linux}}}"
done
must 'two of three pods are ready' wait_for "$MAX_WAIT" status_is '.desiredNumberScheduled == 3 and .numberAvailable == 2'
share=$(daemon_set get -o json | jq .spec.updateStrategy.rollingUpdate.maxUnavailable) pod=$(watcher)
roll_at_once 1
daemon_set patch --patch '{"spec": {"template": {"spec": {"containers": [
  {"name": "kubelet-guard", "env": [{"name": "KUBELET_GUARD_MODE", "value": "off"}]}]}}}}'
must "the dead node's pod is replaced" wait_for "$MAX_WAIT" status_is '.updatedNumberScheduled == 1'
expect "with Kubernetes' default, no other is" not wait_for 20 status_is '.updatedNumberScheduled > 1'
expect_eq 'so the old guard runs on' "$pod" "$(watcher)"
roll_at_once "$share"
expect "with the manifest's share, all are" wait_for "$MAX_WAIT" status_is '.updatedNumberScheduled == 3'
expect_condition 'Unknown GuardIsOff'

step 'the guard stops'
kubectl -n kubelet-guard patch daemonset kubelet-guard --patch '{"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}}'
expect_condition 'Unknown GuardStopped'
