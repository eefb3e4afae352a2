mod cause;
mod collapse;
mod covered;
mod find;
mod flat;
mod restrictions;
mod wording;

use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::policy::Policy;
use crate::checks::view::View;
use crate::facts::{Fact, Need, Node, Task};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::plan::{Cause, Cure};

pub const CHECK: Check = Check {
    id: "mount-stack",
    title: "Mounts pile up on one path",
    explanation: "\
The node runs out of CPU, everything that reads the mount table slows down, and at last mounts
fail with:

    error mounting /var/lib/kubelet/pods/... to rootfs: no space left on device

A container with a `Bidirectional` volume gets another volume mounted inside it: a CSI plugin's
pods/ inside /var/lib/kubelet, or the service-account token by way of the image's link from
/var/run to /run. That mount reaches the host, lands on a peer of itself, and the count doubles at
each restart. A script or a driver that mounts without looking builds the same. The finding names
the pod, the container and the two volumes, as the runtime lists them.

A stack is reported from 16 identical layers (`--stack-depth`), on the host or in a container that
receives the host's mounts. On the host three are enough if, with the mounts inside, they add twice
that many to the table. `fix` unmounts duplicates only if every path in every namespace then has
the same files, flags and propagation. What propagation does not take from a container is unmounted
there. A sandboxed service keeps its read-only view, and a user's own namespace is left alone.
A stack stays while another pod has a mount of its own on it, and the finding names that pod.
Mounts over autofs stay too.

Layers that have mounts inside, or are in use, wait until no kubelet runs: restarting the kubelet
clears them and keeps the pods. For the others, `kubelet-guard watch` or the timer keeps the
stack small until the pod is fixed. `fix` also repairs a path that an interrupted repair has left unshared.

These are only reported: a pile of 32 different mounts, such as the tokens of finished Jobs; a pod's
volume that shows another pod's files, or is mounted twice; a CSI volume that is staged twice; and
network namespaces that a later mount on /run/netns hides.",
    causes: &[
        STACK,
        UNSHARED,
        RESTRICTIONS_LOST,
        PILE,
        LEFT_WITH_USERS,
        COVERED_VOLUME,
        MOUNTED_AGAIN,
        STAGED_TWICE,
        HIDDEN_NETNS,
    ],
    sign: Some("one path is in /proc/mounts many times"),
    runs: Runs::AtEveryGlance,
    repairs: true,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const STACK: Cause =
    Cause::new("stack").explaining(&[Complaint::FullMountTable]).cured_by(Cure::Guard);
const UNSHARED: Cause = Cause::new("stack-left-unshared").cured_by(Cure::Guard);
const RESTRICTIONS_LOST: Cause = Cause::new("restrictions-lost").cured_by(Cure::Guard);
const PILE: Cause = Cause::new("pile").explaining(&[Complaint::FullMountTable]);
const LEFT_WITH_USERS: Cause = Cause::new("stack-left-with-user");
const COVERED_VOLUME: Cause = Cause::new("volume-covered");
const MOUNTED_AGAIN: Cause = Cause::new("volume-mounted-again");
const STAGED_TWICE: Cause = Cause::new("volume-staged-twice");
const HIDDEN_NETNS: Cause = Cause::new("netns-hidden");

/// Whether the run will probably collapse a stack, which can take all of its remaining time.
pub fn expects_a_collapse(node: &Node, policy: &Policy) -> bool {
    let tree = node.tree();
    let was_told = node.live.as_ref().is_some_and(|live| live.has_stack_in_a_container);
    policy.runs(CHECK.id) && (was_told || has_stacks(&View::new(node, &tree, policy), &tree))
}

fn has_stacks(view: &View, tree: &Tree) -> bool {
    view.live().is_ok_and(|live| {
        !live.unfinished.stacks.is_empty() || !live.unfinished.restrictions.is_empty()
    }) || !find::stacks_by_source(view, tree).is_empty()
}

fn needs(view: &View, tree: &Tree) -> Vec<Need> {
    let Ok(live) = view.live() else { return Vec::new() };
    let is_hurried = live.run.is_hook() || live.run.task == Task::Glance;
    let mut needs = Vec::new();
    if !is_hurried && !live.unfinished.collapsed.is_empty() {
        needs.push(Need::UsersStacks);
    }
    if has_stacks(view, tree) {
        needs.extend([Need::Namespaces, Need::Pods, Need::RunningKubelet]);
        return needs;
    }
    // A stack in a container alone does not stop a kubelet, so the hook searches only if told to.
    if !is_hurried || live.run.is_hook() && live.has_stack_in_a_container {
        needs.push(Need::Namespaces);
    }
    if !find::mixed_piles(view, tree).is_empty() || !covered::volumes(tree).is_empty() {
        needs.push(Need::Pods);
    }
    needs
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    if view.node.table.is_flat {
        return Ok(flat::findings(view).into_iter().collect());
    }
    let mut findings = Vec::from_iter(restrictions::finding(view, planner));
    for stacks in find::stacks_by_source(view, planner.tree()) {
        let is_too_large =
            stacks.iter().any(|stack| find::is_too_large(view, planner.tree(), stack));
        let finding = wording::stacks(view, planner, &stacks);
        let plan = collapse::plan(view, planner, &stacks);
        // What an earlier run left small is a fault only while more of it can go.
        if is_too_large || !plan.actions.is_empty() {
            findings.push(wording::with_plan(view, finding, plan));
        }
    }
    let tree = planner.tree();
    findings.extend(
        find::mixed_piles(view, tree)
            .into_iter()
            .map(|mount| wording::mixed_pile(view, tree, mount)),
    );
    findings.extend(covered::findings(view, tree));
    findings.extend(wording::left_with_users(view));
    if findings.is_empty() {
        view.whole_table()?;
    }
    let has_searched =
        view.node.live.as_ref().is_some_and(|live| !matches!(live.namespaces, Fact::NotRead));
    if has_searched
        && findings.iter().all(|finding| finding.actions.is_empty())
        && let Err(unknown) = view.whole_namespaces()
    {
        findings.push(unknown.into());
    }
    Ok(findings)
}
