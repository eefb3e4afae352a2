# shellcheck shell=bash
# Pods with a Bidirectional /run, whose real service-account tokens land on the host: one alone, one
# beside a neighbour that watches /run, and two together.
#
# cgroup: v2
# kubelets: 1.34.3
# control-plane: 1.34.3
# timeout: 1800

account=/run/secrets/kubernetes.io/serviceaccount

depth() { grep -c " $account " /proc/1/mountinfo; }

# expect_own_token NAMESPACE/NAME
expect_own_token() { expect_eq "$1 reads its own token" "${1%/*}" "$(cat "$(root_of "$1")$account/namespace")"; }

fix() { kubelet-guard fix --periodic >"/out/$1.txt" 2>&1; }

start_cluster 1.34.3 red blue shop
create_pod shop/app

step 'one pod, without the guard'
create_pod red/crasher /run:/run:Bidirectional
crash crasher 4
expect_eq 'five starts make 16 layers' 16 "$(depth)"
capture alone
expect 'check names the pod' names alone culprit red/crasher
expect 'with its container and its two volumes' reported alone \
  ".findings[0].pods[0] | .container == \"main\" and [.volumes[].container_path] == [\"/run\", \"/var$account\"]"

step 'the timer'
fix alone
expect_eq 'the stack is collapsed' 1 "$(depth)"
expect_own_token red/crasher
expect_own_token shop/app

step 'a neighbour'
create_pod shop/neighbour /run:/run:HostToContainer
crash crasher 4
fix blocked
expect_eq 'the stack stays' 16 "$(depth)"
expect_own_token shop/neighbour
capture blocked
expect 'check names the neighbour' names blocked blocker shop/neighbour
expect 'and does not ask for a reboot' reported blocked 'all(.findings[]; .remedy | test("reboot|keeps it small") | not)'
expect_deleted shop/neighbour
fix freed
expect_eq 'deleting it was enough' 1 "$(depth)"

step 'a second offender, without the guard'
create_pod blue/second /run:/run:Bidirectional
red_uid=$(uid_of red/crasher)
expect_eq "the first pod's volume shows the second's token" blue \
  "$(cat /var/lib/kubelet/pods/"$red_uid"/volumes/kubernetes.io~projected/*/namespace)"
crash second 4
capture two
expect 'check names the second pod' names two culprit blue/second

step 'with it'
fix two
capture covered
expect 'the covered volume is still reported' names covered victim red/crasher
expect 'with the pod whose token it shows' names covered source blue/second
expect_deleted blue/second
expect_deleted red/crasher
expect_own_token shop/app
expect_eq 'the application has never restarted, and has its data' '1 shop/app' \
  "$(wc -l </srv/app/starts) $(cat "$(root_of shop/app)/data/owner")"
capture after
expect 'check finds nothing' reported after '.findings == []'
