# shellcheck shell=bash
# A crashing pod with a Bidirectional /run, in an image that links /var/run to /run, doubles the
# mounts on its token volume at each restart.
#
# cgroup: v2
# kubelets: 1.25.3 1.34.3
# also: debian-11/v2/1.25.3 debian-14/v2

prepare_node "${VARIANT:-1.34.3}" systemd
[[ $VARIANT == 1.25.3 ]] || cat >>/var/lib/kubelet/config.yaml <<'YAML'
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
YAML

# At each start the container notes how deep the stack is on the host, and crashes once it may.
cat >/etc/kubernetes/manifests/crasher.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: crasher}
spec:
  hostNetwork: true
  hostPID: true
  volumes:
  - {name: run, hostPath: {path: /run}}
  - {name: token, emptyDir: {medium: Memory}}
  containers:
  - name: reader
    image: lab/busybox:1
    imagePullPolicy: Never
    command: [sh, -c, 'echo secret >/token/token; exec sleep 86401']
    volumeMounts:
    - {name: token, mountPath: /token}
  - name: crasher
    image: lab/busybox:1
    imagePullPolicy: Never
    securityContext: {privileged: true}
    volumeMounts:
    - {name: run, mountPath: /run, mountPropagation: Bidirectional}
    - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    command: [sh, -c]
    args:
    - |
      grep -c ' /run/secrets/kubernetes.io/serviceaccount ' /proc/1/mountinfo >>/run/depths
      while [ `wc -l </run/depths` -ge `cat /run/starts` ]; do sleep 1; done
      false
YAML

started() { (($(wc -l </run/depths) >= $1)); }

# An old kubelet's back-off cannot be shortened, but it is forgotten at a restart.
has_started_or_hurry() {
  started "$1" && return
  if [[ $VARIANT == 1.25.3 ]] && kubelet_said 'back-off [0-9]+s restarting'; then systemctl restart kubelet; fi
  false
}

# run_until N: lets the container crash until it has started N times in all.
run_until() {
  echo "$1" >/run/starts.new && mv /run/starts.new /run/starts
  must "the container has started $1 times" wait_for $((2 * MAX_WAIT)) has_started_or_hurry "$1"
}

depth() { grep -c ' /run/secrets/kubernetes.io/serviceaccount ' "/proc/${1:-1}/mountinfo"; }

expect_token_readable() {
  expect_eq 'the second container, never restarted, reads its volume' secret "$(cat "/proc/$reader/root/token/token")"
  expect_eq 'the host sees it on both paths' $'secret\nsecret' \
    "$(cat /run/secrets/kubernetes.io/serviceaccount/token /var/lib/kubelet/pods/*/volumes/*/token/token)"
}

step 'without the guard'
: >/run/depths
echo 1 >/run/starts
must 'the kubelet starts' restart_kubelet
run_until 4
cp /proc/1/mountinfo /out/four-starts.mountinfo
systemctl restart systemd-logind
run_until 6
systemd-run -q --unit strict -p Type=exec -p ProtectSystem=strict sleep infinity
strict_can_write() { touch "/proc/$(systemctl show -P MainPID strict)/root/run/secrets/kubernetes.io/serviceaccount/written"; }
expect 'a hardened service that starts now cannot write there' not strict_can_write
expect_eq 'the stack doubles at each restart' '1 2 4 8 16 32' "$(paste -sd ' ' /run/depths)"
reader=$(pgrep -xf 'sleep 86401')
capture stack
expect 'check finds it, and names the pod' reported stack \
  'any(.findings[]; .check == "mount-stack" and (tostring | contains("crasher")))'

step 'the hook'
install_guard
expect 'the kubelet comes up' restart_kubelet
hook_log >/out/stack.hook.txt
expect_eq 'the stack is collapsed' 1 "$(depth)"
expect_token_readable
for service in systemd-logind systemd-timesyncd strict; do
  expect_eq "$service keeps no stack" 1 "$(depth "$(systemctl show -P MainPID $service)")"
done
expect 'the hardened service still cannot write there' not strict_can_write
remove_hook

step 'the timer'
override kubelet-guard.timer '[Timer]' OnActiveSec= OnActiveSec=1 OnUnitInactiveSec=2 AccuracySec=100ms RandomizedDelaySec=0
systemctl start kubelet-guard.timer
run_until 20
echo "depths: $(paste -sd ' ' /run/depths)"
expect 'fourteen more restarts leave the stack bounded' test "$(sort -n /run/depths | tail -n 1)" -le 128
expect_token_readable
journalctl -q -o cat -u kubelet-guard.service -t kubelet-guard >/out/stack.timer.txt
