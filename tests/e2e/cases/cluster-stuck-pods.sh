# shellcheck shell=bash
# Each cause keeps a pod in Terminating, is named, and goes by its remedy. Beside those pods, and after a
# reboot, healthy ones come and go.
#
# cgroup: v2
# kubelets: 1.34.3
# control-plane: 1.34.3
# before: files/build-csi-driver
# reboots: yes
# timeout: 3000

stuck=(inside held layered subpath driverless covered blocked tokenless raw failing nameless)

look() { kubelet-guard check --only stuck-pod --output json >/out/look.json; }
finding_of() { jq -r --arg uid "$(noted_uid "$1")" "first(.findings[] | select(any(.pods[]; .uid == \$uid))).$2" /out/look.json; }
expect_finding() { expect "$1: $2" matches "$(finding_of "$1" summary)" "$2" || jq -c '.findings[].summary' /out/look.json; }

# follow_remedy NAME: runs the commands that its finding prints.
follow_remedy() { expect "the remedy for $1 works" paste_commands "$(finding_of "$1" remedy)"; }

# expect_pasted WHAT TEXT PATTERN: the commands in TEXT print a line that matches.
expect_pasted() { expect "$1" matches "$(paste_commands "$2" 2>&1 | grep -v '^\$ ')" "$3"; }

# churn_until SECONDS [COMMAND...]: Jobs come and go until then, or until COMMAND succeeds.
# Notes each finding that names none of the pods with a fault.
churn_until() {
  local job
  while ((SECONDS < $1)) && ! { (($# > 1)) && "${@:2}"; }; do
    shop_pod "job-$SECONDS" '.restartPolicy = "Never" | .hostname = "job" | run("sleep 3") | volume({emptyDir: {}})' | create
    for job in $(kubectl -n shop get pods --field-selector status.phase=Succeeded -o name | tail -n +2); do
      kubectl -n shop delete "$job" --wait=false >/dev/null
    done
    sleep 20
    look
    jq -c '.findings[]' /out/look.json | grep -vFf <(awk '{ print $2 }' /srv/uids) >>/out/false-alarms
  done
}

if [[ -e /srv/rebooted ]]; then
  step 'after the reboot'
  start_runtime systemd
  must 'the API server is ready' start_control_plane
  must 'the kubelet starts' restart_kubelet
  # The pods with a CSI volume wait for their driver meanwhile.
  : >/srv/uids
  churn_until $((SECONDS + 220))
  expect_eq 'no healthy pod has had a finding' '' "$(cat /out/false-alarms)"
  return
fi

start_cluster 1.34.3 shop
sed -i '/crashLoopBackOff/d' /var/lib/kubelet/config.yaml
must 'the kubelet starts with the usual back-off' restart_kubelet
start_driver disks.lab
start_driver other.lab
modprobe loop
mkdir -p /srv/volumes /srv/{kept,erased,inside,frozen}
cp /opt/lab/disk.img /srv/volumes/disk
cp /opt/lab/disk.img /srv/frozen.img
cp /opt/lab/disk.img /srv/raw.img

step 'pods with volumes'
{
  for pod in held layered covered failing nameless disk; do shop_pod $pod; done
  for pod in kept erased blocked; do shop_pod $pod 'volume({emptyDir: {}})'; done
  shop_pod inside 'volume({emptyDir: {medium: "Memory"}})'
  shop_pod subpath '.containers[0].volumeMounts[0].subPath = "sub"'
  shop_pod tokenless '.automountServiceAccountToken = false'
  shop_pod driverless 'volume({csi: {driver: "other.lab"}})'
} | create
block_pod raw "$(losetup -f --show /srv/raw.img)"
expect 'they run' wait_for $((2 * MAX_WAIT)) all_run "${stuck[@]}" disk kept erased || kubectl -n shop get pods
note_uids
# A backup agent and a service have the volume itself, the agent at a path of its own. A copy inside a
# volume of /var/lib/kubelet would go with the host's mount point.
disk=$(volume_of disk)/mount
shop_pod agent "volume({hostPath: {path: \"$disk\"}})" | create
systemd-run -q --unit scanner -p TemporaryFileSystem=/var/lib/kubelet -p BindPaths="$disk" sleep 3600
note_uids
touch /srv/volumes/attaching.attaching
{
  shop_pod attaching
  shop_pod crashing 'run("false")'
  shop_pod patient '.terminationGracePeriodSeconds = 270'
  shop_pod steady
  shop_pod twice
} | create
must 'and so do the healthy ones' wait_for "$MAX_WAIT" all_run agent patient steady twice
look
expect_eq 'nothing is found' '[]' "$(jq -c .findings /out/look.json)"

step 'a mount inside an emptyDir'
for pod in kept erased inside; do
  echo $pod >/srv/$pod/data
  mkdir "$(volume_of $pod)/host"
  mount --bind /srv/$pod "$(volume_of $pod)/host"
done
look
expect_finding kept 'will erase .* shop/kept'
expect_eq 'one in memory is not erased' '' "$(finding_of inside summary)"
follow_remedy kept

step 'a token that is mounted twice'
mount -t tmpfs again "$(echo "/var/lib/kubelet/pods/$(uid_of shop/twice)"/volumes/kubernetes.io~projected/*)"
expect_eq 'no other pod is blamed' '[["volume-mounted-again",["twice"]]]' \
  "$(kubelet-guard check --only mount-stack --output json | jq -c '[.findings[] | [.cause, [.pods[].name]]]')"

step 'the faults'
systemd-run -q --unit backup --working-directory "$(volume_of held)/mount" sleep 3600
mount --bind /srv/volumes/layered "$(volume_of layered)/mount"
mount --bind /srv/volumes/tokenless "$(volume_of tokenless)/mount"
systemd-run -q --unit reader sh -c "exec sleep 3600 </var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/raw/$(noted_uid raw)"
touch /srv/volumes/failing.failing
# This mount propagates into the volume and its subPath.
mkdir /srv/volumes/subpath/sub/more
mount -t tmpfs more /srv/volumes/subpath/sub/more && echo more >/srv/volumes/subpath/sub/more/data
systemctl stop other.lab
umount "$(volume_of covered)/mount" && echo only >"$(volume_of covered)/mount/copy"
rm "$(volume_of nameless)/vol_data.json"
mount -o loop /srv/frozen.img /srv/frozen && fsfreeze -f /srv/frozen
writer=/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod$(noted_uid blocked | tr - _).slice/writer
mkdir "$writer"
sh -c "echo \$\$ >$writer/cgroup.procs && echo >/srv/frozen/file" >/dev/null 2>&1 &
kubectl -n shop delete pods "${stuck[@]}" disk kept erased patient twice --wait=false >/dev/null
# The three minutes count from the teardown, and an emulated kubelet is slow to stop so many pods.
tokens_are_gone() {
  local pod
  for pod in "${stuck[@]}"; do ! grep -q "/$(noted_uid "$pod")/volumes/kubernetes.io~projected/" /proc/1/mountinfo || return; done
}
must 'the kubelet tears them down' wait_for "$MAX_WAIT" tokens_are_gone
began=$SECONDS

churn_until $((began + 200))
expect_eq 'these pods stay' "${#stuck[@]}" "$(kubectl -n shop get pods "${stuck[@]}" -o name | wc -l)"
expect 'the kubelet has erased what stayed mounted in the emptyDir' test ! -e /srv/erased/data
umount "$(volume_of erased)/host"
capture stuck
look
cp /out/look.json /out/stuck.json
expect_finding inside 'its volume inside has a mount inside, on /host'
expect_finding held 'in use by sleep .*backup.service'
expect_finding layered 'still has 1 layer'
expect_finding subpath 'a subPath of its volume subpath'
expect_finding driverless 'other.lab, the CSI driver of its volume driverless, is gone'
expect_finding covered 'has files under its mount point'
expect_finding blocked 'in its cgroup waits in the kernel'
expect_finding nameless 'vol_data.json of its volume nameless is missing'
expect_finding tokenless 'its volume tokenless still has 1 layer'
expect 'its cgroup dates the teardown' matches "$(finding_of tokenless details)" 'has been trying for [3-9] minutes'
expect_finding raw 'its block volume raw is in use by sleep .*reader.service'
expect_finding failing 'its volume failing is not mounted .* no known cause'
expect_finding agent 'shop/agent .* keeps the disk of volume disk'

step 'the commands that tell more'
expect_pasted "the kubelet's log has the error" "$(finding_of failing remedy)" 'TearDown failed'
expect_pasted 'the stack shows the frozen disk' "$(finding_of blocked remedy)" 'percpu_rwsem_wait|mnt_want_write'
expect_pasted 'kubectl finds the pod' "$(finding_of held 'details[]')" '^shop +held '
expect_pasted 'systemctl names the service' \
  "$(jq -r '.findings[] | select(.cause == "disk-kept-open" and .pods == []).remedy' /out/look.json)" scanner.service

step 'the remedies'
for pod in inside held layered subpath covered tokenless raw nameless; do follow_remedy $pod; done
rm /srv/volumes/failing.failing
systemctl stop scanner
start_driver other.lab
fsfreeze -u /srv/frozen
kubectl -n shop delete pod agent --wait=false >/dev/null
churn_until $((SECONDS + 300)) none_exists "${stuck[@]:0:10}" patient twice
expect 'the pods have gone' none_exists "${stuck[@]:0:10}" patient twice || kubectl -n shop get pods
expect 'and the disk is closed' test -z "$(losetup -j /srv/volumes/disk)"
expect 'the kubelet restarts, as the last remedy says' restart_kubelet
expect 'and then that pod goes too' wait_for "$MAX_WAIT" none_exists nameless
expect_eq 'no file is lost' 'kept inside held layered subpath more driverless tokenless failing nameless only' \
  "$(cat /srv/{kept,inside}/data /srv/volumes/{held,layered,subpath,subpath/sub/more,driverless,tokenless,failing,nameless}/data /var/lib/kubelet/rescued-*/copy | xargs)"
expect_eq 'no healthy pod has had a finding' '' "$(cat /out/false-alarms)"

touch /srv/rebooted
sync
reboot -f
