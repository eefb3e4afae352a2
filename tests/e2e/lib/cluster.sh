# shellcheck shell=bash
# A one-node cluster: etcd and kube-apiserver as plain processes. Pods are bound by nodeName, so it
# needs no scheduler, and what the controller manager would create is seeded.

CONTROL_PLANE=/opt/lab/control-plane
KUBECONFIG_FILE=/etc/kubernetes/lab.conf
GUARD_ACCOUNT=system:serviceaccount:kubelet-guard:kubelet-guard

kubectl() { $CONTROL_PLANE/kubectl --kubeconfig $KUBECONFIG_FILE "$@"; }

start_control_plane() {
  mkdir -p /etc/kubernetes
  echo 'lab-token,admin,1,system:masters' >/etc/kubernetes/tokens.csv
  jq -n --arg authority $CONTROL_PLANE/certificate.pem '{
    apiVersion: "v1", kind: "Config", "current-context": "lab",
    clusters: [{name: "lab", cluster: {server: "https://127.0.0.1:6443", "certificate-authority": $authority}}],
    users: [{name: "lab", user: {token: "lab-token"}}],
    contexts: [{name: "lab", context: {cluster: "lab", user: "lab"}}]}' >$KUBECONFIG_FILE
  jq -n --arg user $GUARD_ACCOUNT '{apiVersion: "audit.k8s.io/v1", kind: "Policy", omitStages: ["RequestReceived"],
    rules: [{level: "Metadata", users: [$user]}]}' >/etc/kubernetes/audit.json
  systemd-run -q --unit etcd $CONTROL_PLANE/etcd --data-dir /var/lib/etcd --unsafe-no-fsync
  systemd-run -q --unit kube-apiserver -p Restart=on-failure $CONTROL_PLANE/kube-apiserver \
    --etcd-servers http://127.0.0.1:2379 --advertise-address 192.0.2.1 --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file $CONTROL_PLANE/certificate.pem --tls-private-key-file $CONTROL_PLANE/key.pem \
    --service-account-key-file $CONTROL_PLANE/certificate.pem \
    --service-account-signing-key-file $CONTROL_PLANE/key.pem \
    --service-account-issuer https://lab.invalid --token-auth-file /etc/kubernetes/tokens.csv \
    --audit-policy-file /etc/kubernetes/audit.json --audit-log-path /out/audit.json \
    --authorization-mode RBAC --allow-privileged --enable-priority-and-fairness=false
  wait_for $((2 * MAX_WAIT)) api_is_ready
}

api_is_ready() { sleep 4 && kubectl get --raw /readyz; }

# start_daemon_sets: a controller and a scheduler, and the API server's address for pods, as kube-proxy gives it.
start_daemon_sets() {
  local options=(--kubeconfig "$KUBECONFIG_FILE" --leader-elect=false --secure-port 0)
  systemd-run -q --unit kube-controller-manager $CONTROL_PLANE/kube-controller-manager "${options[@]}" \
    --controllers daemonset-controller,root-ca-certificate-publisher-controller --root-ca-file $CONTROL_PLANE/certificate.pem
  systemd-run -q --unit kube-scheduler $CONTROL_PLANE/kube-scheduler "${options[@]}"
  ip address add 10.96.0.1/32 dev lo
  systemd-run -q --unit api-proxy --socket-property ListenStream=10.96.0.1:443 /lib/systemd/systemd-socket-proxyd 127.0.0.1:6443
}

# seed_namespaces NAME...
seed_namespaces() {
  printf '%s\n' "$@" | jq -R --rawfile authority $CONTROL_PLANE/certificate.pem '{apiVersion: "v1"} + (
    {kind: "Namespace", metadata: {name: .}},
    {kind: "ServiceAccount", metadata: {namespace: ., name: "default"}},
    {kind: "ConfigMap", metadata: {namespace: ., name: "kube-root-ca.crt"}, data: {"ca.crt": $authority}})' |
    kubectl create --validate=false -f -
}

# start_cluster VERSION NAMESPACE...: the kubelet is unguarded, and restarts containers at once.
start_cluster() {
  step "a cluster of $1"
  start_runtime systemd
  install_guard_binary
  install_kubelet "$1" systemd --kubeconfig=$KUBECONFIG_FILE
  restart_containers_at_once
  must 'the API server is ready' start_control_plane
  must 'the namespaces are seeded' seed_namespaces "${@:2}"
  must 'the kubelet starts' restart_kubelet
}

# create_pod NAMESPACE/NAME [HOST_PATH:CONTAINER_PATH:PROPAGATION]...
# Its container is privileged, has its token, and has a volume in memory on /data. It notes each of
# its starts in /srv/NAME/starts, and runs until /srv/NAME/crash appears.
create_pod() {
  local name=${1#*/}
  mkdir -p "/srv/$name"
  : >"/srv/$name/starts"
  # shellcheck disable=SC2016 # The container's shell expands it.
  printf '%s\n' "/srv/$name:/control:None" "${@:2}" | jq -R 'split(":")' | jq -s --arg pod "$1" '
    ($pod | split("/")) as [$namespace, $name] | to_entries as $mounts | {
    apiVersion: "v1", kind: "Pod", metadata: {namespace: $namespace, name: $name},
    spec: {nodeName: "node", hostNetwork: true, terminationGracePeriodSeconds: 1,
      volumes: [{name: "data", emptyDir: {medium: "Memory"}}, ($mounts[] | {name: "v\(.key)", hostPath: {path: .value[0]}})],
      containers: [{name: "main", image: "lab/busybox:1", imagePullPolicy: "Never", securityContext: {privileged: true},
        volumeMounts: [{name: "data", mountPath: "/data"},
          ($mounts[] | {name: "v\(.key)", mountPath: .value[1], mountPropagation: .value[2]})],
        command: ["sh", "-c", "echo $0 >/data/owner; echo >>/control/starts; until rm /control/crash 2>&-; do sleep 2; done; false", $pod]}]}}' |
    kubectl create --validate=false -f - >/dev/null
  must "$1 starts" wait_for "$MAX_WAIT" has_started "$name" 1
}

has_started() { (($(wc -l <"/srv/$1/starts") >= $2)); }

# crash NAME TIMES
crash() {
  local starts round
  starts=$(wc -l <"/srv/$1/starts")
  for ((round = 1; round <= $2; round++)); do
    touch "/srv/$1/crash"
    wait_for "$MAX_WAIT" has_started "$1" $((starts + round)) || must "$1 restarts" false
  done
}

uid_of() { kubectl -n "${1%/*}" get pod "${1#*/}" -o 'jsonpath={.metadata.uid}'; }

# pid_of NAMESPACE/NAME: its running container.
pid_of() { pgrep -of "^sh -c .* $1\$"; }

root_of() { echo "/proc/$(pid_of "$1")/root"; }

# expect_deleted NAMESPACE/NAME: the kubelet confirms a deletion once the pod's volumes are gone.
expect_deleted() {
  local uid
  uid=$(uid_of "$1")
  expect "$1 is deleted" kubectl -n "${1%/*}" delete pod "${1#*/}" --timeout "${MAX_WAIT}s"
  expect 'nothing of it stays mounted' wait_for "$MAX_WAIT" not grep -q "/pods/$uid/" /proc/1/mountinfo
}

# deepest_pile PID: the most mounts on one path in the namespace of that process.
deepest_pile() { awk '++count[$5] > most {most = count[$5]} END {print most}' "/proc/$1/mountinfo"; }

# deepest_anywhere: the same, over the host and all containers.
deepest_anywhere() {
  local pid
  for pid in 1 $(pgrep -f '^sh -c echo'); do deepest_pile "$pid"; done | sort -n | tail -n 1
}

# names NAME ROLE NAMESPACE/NAME: the report that `capture NAME` saved has the pod in that role.
names() { reported "$1" "any(.findings[].pods[]; .role == \"$2\" and .namespace + \"/\" + .name == \"$3\")"; }

# The DaemonSet's pod.
watcher() { pgrep -of '^/usr/bin/kubelet-guard watch --host'; }
watcher_log() { cat /var/log/pods/kubelet-guard_*/kubelet-guard/*.log; }
watcher_said() { matches "$(watcher_log)" "$1"; }

guards_events() { kubectl get --raw '/api/v1/events?fieldSelector=source=kubelet-guard'; }

# has_event OBJECT REASON [MESSAGE]: with a message that matches, of at most 200 characters.
has_event() {
  guards_events | jq -e --arg object "$1" --arg reason "$2" --arg pattern "${3:-}" \
    'any(.items[]; .involvedObject.name == $object and .reason == $reason and (.message | length <= 200 and test($pattern)))'
}

# expect_event OBJECT REASON [MESSAGE]
expect_event() { expect "$1 gets the Event $2" wait_for "$MAX_WAIT" has_event "$@" || guards_events | jq '.items[].message'; }
