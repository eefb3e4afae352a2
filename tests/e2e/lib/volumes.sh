# shellcheck shell=bash
# Pods with CSI volumes, in the namespace shop. The case needs `# before: files/build-csi-driver`.

# start_driver NAME
start_driver() {
  jq -n --arg name "$1" '{apiVersion: "storage.k8s.io/v1", kind: "CSIDriver", metadata: {name: $name},
    spec: {attachRequired: false, volumeLifecycleModes: ["Ephemeral", "Persistent"]}}' | kubectl apply --validate=false -f - >/dev/null
  systemd-run -q --unit "$1" /opt/lab/csi-driver "$1" /opt/lab/csi-volumes
}

# shop_pod NAME [JQ FILTER]: prints a pod with a token and a CSI volume of its own name, which has the file data.
# The filter may change $pod's .spec, and has `volume(SOURCE)` and `run(SCRIPT)`.
shop_pod() {
  [[ -e /srv/volumes/$1 ]] || { mkdir -p "/srv/volumes/$1/sub" && echo "$1" >"/srv/volumes/$1/data"; }
  jq -n --arg name "$1" '
    def volume(source): .volumes[0] = {name: $name} + source;
    def run(script): .containers[0].command = ["sh", "-c", script];
    {apiVersion: "v1", kind: "Pod", metadata: {namespace: "shop", name: $name}, spec: ({
      nodeName: "node", hostNetwork: true, terminationGracePeriodSeconds: 1,
      containers: [{name: "main", image: "lab/busybox:1", imagePullPolicy: "Never", volumeMounts: [{name: $name, mountPath: "/data"}]}]
    } | volume({csi: {driver: "disks.lab"}}) | '"${2:-.}"')}'
}

# block_pod NAME DEVICE: creates a pod with a raw block volume. No controller binds its claim, so this does.
block_pod() {
  local claim spec='{"accessModes": ["ReadWriteOnce"], "volumeMode": "Block"}'
  ln -s "$2" "/srv/volumes/$1"
  claim=$(jq -n --arg name "$1" --argjson spec "$spec" '{apiVersion: "v1", kind: "PersistentVolumeClaim",
    metadata: {namespace: "shop", name: $name}, spec: ($spec + {volumeName: $name, resources: {requests: {storage: "8Mi"}}})}' |
    kubectl create --validate=false -f - -o 'jsonpath={.metadata.uid}')
  kubectl -n shop patch pvc "$1" --subresource status --type merge -p '{"status": {"phase": "Bound"}}' >/dev/null
  {
    jq -n --arg name "$1" --arg claim "$claim" --argjson spec "$spec" '{apiVersion: "v1", kind: "PersistentVolume",
      metadata: {name: $name}, spec: ($spec + {capacity: {storage: "8Mi"}, csi: {driver: "disks.lab", volumeHandle: $name},
      claimRef: {namespace: "shop", name: $name, uid: $claim}})}'
    # shellcheck disable=SC2016 # $name is jq's.
    shop_pod "$1" 'volume({persistentVolumeClaim: {claimName: $name}})
      | .containers[0] |= (del(.volumeMounts) | .volumeDevices = [{name: $name, devicePath: "/disk"}])'
  } | create
}

create() { kubectl create --validate=false -f - >/dev/null; }

all_run() { sleep 5 && [[ $(kubectl -n shop get pods "$@" -o 'jsonpath={.items[*].status.phase}' | xargs -n 1 | sort -u) == Running ]]; }

none_exists() { sleep 5 && [[ -z $(kubectl -n shop get pods "$@" --ignore-not-found -o name) ]]; }

# note_uids: keeps the UID of each pod in /srv/uids, where it outlasts the pod.
note_uids() { kubectl -n shop get pods --no-headers -o custom-columns=:.metadata.name,:.metadata.uid >>/srv/uids; }

noted_uid() { awk -v name="$1" '$1 == name { print $2; exit }' /srv/uids; }

# volume_of NAME: the directory of that pod's own volume.
volume_of() { echo "/var/lib/kubelet/pods/$(noted_uid "$1")"/volumes/*/"$1"; }
