# shellcheck shell=bash
# Starts the unguarded kubelet and finds out what becomes of it and of its pods.

KUBELET_LOG=/run/matrix-kubelet.log
KUBELET_PID=0
# A pod's name is the argument of its `sleep`, by which its process is found.
OLD_POD=100001
NEW_POD=100002
POD_FAILURE='CreatePodSandbox for pod|RunContainerError|CreateContainerError|failed to ensure that the pod'

launch_kubelet() {
  kubelet_gone || systemctl stop kubelet
  : >$KUBELET_LOG
  systemctl start kubelet 2>>$KUBELET_LOG
  KUBELET_PID=$(systemctl show -P MainPID kubelet)
}

kubelet_gone() { [[ ! -d /proc/$KUBELET_PID ]]; }
logged() { grep -aqE -- "$1" $KUBELET_LOG; }
pid_of_pod() { pgrep -xf "sleep $1"; }

# Housekeeping is when the kubelet destroys what it takes for orphaned pods.
housekeeping_rounds() { grep -acE 'SyncLoop \(housekeeping\)("|$)' $KUBELET_LOG; }
reached_round() { kubelet_gone || (($(housekeeping_rounds) >= $1)); }

pod_settled() { kubelet_gone || pid_of_pod "$1" || logged "$POD_FAILURE"; }

place_pod() {
  local volume='' mount='' privileged=false
  if [[ -n $BIDIRECTIONAL ]]; then
    volume='{name: data, emptyDir: {}}' privileged=true
    mount='{name: data, mountPath: /data, mountPropagation: Bidirectional}'
  fi
  cat >"/etc/kubernetes/manifests/$1.yaml" <<YAML
apiVersion: v1
kind: Pod
metadata: {name: pod$1}
spec:
  hostNetwork: true
  volumes: [$volume]
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    command: [sleep, "$1"]
    resources: {requests: {cpu: 10m}}
    securityContext: {privileged: $privileged}
    volumeMounts: [$mount]
YAML
}

# try_kubelet: sets OUTCOME to runs, no-pods, kills-pods, exits or hangs.
# shellcheck disable=SC2034
try_kubelet() {
  local old_pid
  old_pid=$(pid_of_pod $OLD_POD)
  place_pod $NEW_POD
  [[ -z $RELOAD_IS_OWED ]] || systemctl daemon-reload
  launch_kubelet
  OUTCOME=hangs
  wait_for "$MAX_WAIT" pod_settled $NEW_POD || return 0
  if [[ -n $old_pid ]] || ! pid_of_pod $NEW_POD >/dev/null; then
    # One whole round lies between the next two starts of one.
    wait_for "$MAX_WAIT" reached_round $(($(housekeeping_rounds) + 2)) || return 0
  fi

  if [[ -n $old_pid && $(pid_of_pod $OLD_POD) != "$old_pid" ]]; then
    OUTCOME=kills-pods
  elif kubelet_gone; then
    OUTCOME=exits
    # A kubelet that systemd could not start has logged nothing.
    systemctl show -p Result -p ExecMainStatus kubelet >>$KUBELET_LOG
  elif pid_of_pod $NEW_POD >/dev/null; then
    OUTCOME=runs
  else
    OUTCOME=no-pods
  fi
}
