# shellcheck shell=bash
# The transient scopes in which an old kubelet mounts a subPath.

SCOPE_DESCRIPTION='Kubernetes transient mount for'

# add_subpath_pod NAME
add_subpath_pod() {
  local running
  mkdir -p /srv/part
  echo content >/srv/part/file
  running=$(pod_pids | wc -w)
  cat >"/etc/kubernetes/manifests/$1.yaml" <<YAML
apiVersion: v1
kind: Pod
metadata: {name: $1}
spec:
  hostNetwork: true
  volumes:
  - {name: $1, hostPath: {path: /srv}}
  containers:
  - name: main
    image: lab/busybox:1
    imagePullPolicy: Never
    volumeMounts:
    - {name: $1, mountPath: /data, subPath: part}
YAML
  must 'a pod with a subPath starts' wait_for "$MAX_WAIT" pods_running $((running / 2 + 1))
  expect_eq 'it reads its subPath' content "$(cat "/proc/$(pgrep -nxf 'sleep 86400')/root/data/file")"
}

# subpath_scope NAME: the scope in which the kubelet mounted that pod's subPath.
subpath_scope() {
  journalctl --sync
  journalctl -q -o json -t systemd -g "$SCOPE_DESCRIPTION .*/volume-subpaths/$1/" | jq -r .UNIT | head -n 1
}

expect_scope_named_by_systemd() {
  add_subpath_pod plain
  expect 'systemd names the scope' matches "$(subpath_scope plain)" '^run-[ru][0-9a-f]+\.scope$'
}

expect_scope_named_by_uuid() {
  local scope
  add_subpath_pod guarded
  scope=$(subpath_scope guarded)
  expect "the scope has a uuid: $scope" matches "$scope" '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.scope$'
}
