# shellcheck shell=bash
# Starts the unguarded kubelet and finds out what becomes of it and of its pods.

KUBELET_LOG=/run/matrix-kubelet.log
# What a kubelet logs when the runtime or a pod's cgroup lets it down.
POD_FAILURE='CreatePodSandbox for pod|RunContainerError|CreateContainerError|failed to ensure that the pod'

# The journal is slow under emulation, so the kubelet logs to a file.
log_kubelet_to_file() {
  mkdir -p /etc/systemd/system/kubelet.service.d
  printf '[Service]\nStandardOutput=append:%s\nTimeoutStopSec=10\n' "$KUBELET_LOG" \
    >/etc/systemd/system/kubelet.service.d/20-matrix.conf
}

launch_kubelet() {
  : >"$KUBELET_LOG"
  systemctl start kubelet
  KUBELET_PID=$(systemctl show -P MainPID kubelet)
}

kubelet_gone() { ((KUBELET_PID == 0)) || [[ ! -d /proc/$KUBELET_PID ]]; }
logged() { grep -aqE "$1" "$KUBELET_LOG"; }

# Housekeeping is the pass in which the kubelet destroys what it takes for orphaned pods.
housekeeping_passes() { grep -acE 'SyncLoop \(housekeeping\)"?$' "$KUBELET_LOG" || true; }
gone_or_past_pass() { kubelet_gone || (($(housekeeping_passes) >= $1)); }

# place_pod NAME: a static pod whose one container runs `sleep NAME`, so NAME is a number.
place_pod() {
  cat >"/etc/kubernetes/manifests/$1.yaml" <<YAML
apiVersion: v1
kind: Pod
metadata: {name: pod$1}
spec:
  hostNetwork: true
  volumes: [${POD_VOLUME:-}]
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    command: [sleep, "$1"]
    resources: {requests: {cpu: 10m}}
    securityContext: {privileged: ${POD_VOLUME:+true}}
    volumeMounts: [${POD_VOLUME:+"{name: data, mountPath: /data, mountPropagation: Bidirectional}"}]
YAML
}
OLD_POD=100001 NEW_POD=100002
pid_of_pod() { pgrep -xf "sleep $1"; }
decided() { kubelet_gone || pid_of_pod "$1" || logged "$POD_FAILURE"; }

# Sets OUTCOME to exits, kills-pods, no-pods, runs or hangs.
try_kubelet() {
  local old_pid
  old_pid=$(pid_of_pod $OLD_POD) || true
  place_pod $NEW_POD
  launch_kubelet
  if ! wait_for "${PATIENCE:-150}" decided $NEW_POD; then
    OUTCOME=hangs
    return
  fi
  # One failed attempt may be a race; the kubelet tries again.
  if ! kubelet_gone && ! pid_of_pod $NEW_POD >/dev/null; then
    wait_for 150 gone_or_past_pass $(($(housekeeping_passes) + 2)) || true
  elif [[ -n $old_pid ]]; then
    wait_for 150 gone_or_past_pass 3 || true
  fi

  if [[ -n $old_pid && $(pid_of_pod $OLD_POD) != "$old_pid" ]]; then
    OUTCOME=kills-pods
  elif kubelet_gone; then
    OUTCOME=exits
  elif pid_of_pod $NEW_POD >/dev/null; then
    OUTCOME=runs
  else
    OUTCOME=no-pods
  fi
}
