//! The findings for stacks and piles.

use std::collections::BTreeSet;

use super::cause::Cause;
use super::collapse::{Blocker, Plan};
use super::{LEFT_WITH_USERS, PILE, STACK, UNSHARED, find};
use crate::checks::support::{Planner, cut};
use crate::checks::view::View;
use crate::facts::UsersStack;
use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::safety::shows_through;
use crate::model::mounts::{Index, Stack, Tree};
use crate::model::path::{BytePath, contains};
use crate::model::words::{count, list};
use crate::plan::{Action, Finding, InvolvedPod, PodRole, Reason};

/// `stacks` have one source.
pub fn stacks(view: &View, planner: &Planner, stacks: &[Stack]) -> Finding {
    let tree = planner.tree();
    let (own, others) =
        stacks.split_at(stacks.partition_point(|stack| tree.is_own(stack.highest())));
    let shown = if own.is_empty() { others } else { own };
    let deepest = shown.iter().max_by_key(|stack| stack.depth).unwrap_or(&stacks[0]);
    let layer = &tree[deepest.highest()];
    let subject = format!("{:?}", layer.source());

    if let Some(stack) = stacks.iter().find(|stack| cut::is_unshared(view, tree, stack.highest())) {
        let place = planner.place(stack.highest());
        return Finding::warning(UNSHARED, format!("mounts made under {place} no longer propagate"))
            .about(subject)
            .detail(format!("A collapse was interrupted, and left the top of its {} layers unshared.", stack.depth))
            .detail("A running container does not get the volumes that were mounted there since, until it restarts.");
    }

    let points = host_paths(tree, shown);
    let is_misplaced = own.iter().any(|stack| is_misplaced(tree, stack));
    let cause = Cause::of(view, &points.iter().collect(), is_misplaced);
    let source = planner.pod_shown_by(deepest.highest());
    let by = cause.culprit().or(source.as_ref().map(|pod| format!("a volume of {pod}")));
    let summary = format!(
        "{}{} mounts are stacked on {}{}",
        if view.node.table.incomplete.is_some() { "at least " } else { "" },
        deepest.depth,
        planner.place(deepest.highest()),
        by.map(|culprit| format!(", by {culprit}")).unwrap_or_default()
    );
    let line = |stack: &Stack| {
        let (place, kind) = (planner.place(stack.highest()), &layer.filesystem.kind);
        let inside = match find::cost(tree, stack) + 1 - stack.layers.len() {
            0 => String::new(),
            copies => format!(", and repeat {} inside them", count(copies, "mount")),
        };
        format!(
            "{place}: {} of {} layers are the same {kind}{inside}",
            stack.layers.len(),
            stack.depth
        )
    };
    let namespaces =
        others.chunk_by(|a, b| tree.namespace(a.highest()) == tree.namespace(b.highest())).count();
    let spread = (!own.is_empty() && namespaces > 0)
        .then(|| format!("It has spread to {}.", count(namespaces, "other mount namespace")));
    let doubling = is_doubling(tree, deepest)
        .then(|| "The layers are peers, so each new mount doubles them.".into());
    let finding = Finding::warning(STACK, summary)
        .about(subject)
        .details(shown.iter().map(line))
        .details(spread)
        .details(doubling);
    let finding = cause.add_to(finding, view, source.is_some() && is_misplaced);
    let source = source.filter(|_| finding.pods.is_empty());
    finding.pods(source.map(|pod| InvolvedPod::new(PodRole::Source, pod)))
}

pub fn mixed_pile(view: &View, tree: &Tree, top: Index) -> Finding {
    let point = &tree[top].point;
    let cause = Cause::of(view, &BTreeSet::from([point]), false);
    let by = cause.culprit().map(|culprit| format!(", by {culprit}")).unwrap_or_default();
    let summary = format!("{} mounts are piled on {point}{by}", tree.downwards(top).count());
    let is_pods = matches!(point.name(), b"serviceaccount" | b"termination-log");
    let finding = Finding::warning(PILE, summary)
        .about(point.to_string())
        .detail(format!("They are {} different ones, and the guard unmounts only duplicates.", tree.count_sources(top)))
        .remedy(format!("`umount {}` removes the top one. Repeat that for each that no running container needs.", point.shell_word()));
    cause.add_to(finding, view, is_pods)
}

pub fn left_with_users(view: &View) -> Option<Finding> {
    let stacks = view.node.live.as_ref()?.users_stacks.known()?;
    let deep: Vec<_> =
        stacks.iter().filter(|stack| stack.depth >= view.policy.stack_depth).collect();
    let describe = |stack: &&UsersStack| {
        let UsersStack { pid, point, depth } = stack;
        format!(
            "{depth} layers of a collapsed stack stay on {point} in the mount namespace of process {pid}"
        )
    };
    let finding = Finding::warning(LEFT_WITH_USERS, describe(deep.first()?))
        .details(deep[1..].iter().map(describe))
        .detail("The namespace is an ordinary user's, and the kernel locks the mounts that it inherited.")
        .remedy("The layers go when that rootless container is restarted. They do not affect the kubelet.");
    Some(finding)
}

pub fn with_plan(view: &View, mut finding: Finding, plan: Plan) -> Finding {
    let Plan { actions, blockers } = plan;
    let reasons: Vec<_> = actions.iter().filter_map(|action| action.status.reason()).collect();
    let remedy = if view.node.table.incomplete.is_some() {
        "`kubelet-guard fix --only mount-stack --timeout 0` collapses it, however long that takes."
            .into()
    } else if reasons.is_empty() {
        "`kubelet-guard fix` collapses it.".into()
    } else if let Some(kubelet) = view.active_kubelet()
        && reasons.iter().all(|reason| reason.is_running_kubelet())
    {
        kubelet.hook.advice().into()
    } else if !blockers.is_empty() {
        way_past(&blockers)
    } else if reasons.contains(&&Reason::Locked) {
        "The layers go when that container is restarted.".into()
    } else if reasons.contains(&&Reason::Buried) {
        "Once the mount on top is unmounted, `kubelet-guard fix` collapses the rest.".into()
    } else {
        "Unmount it by hand if that change is acceptable, or drain the node and reboot it.".into()
    };
    let is_plain = |action: &Action| {
        action.step.duplicate().is_some_and(|unmount| !unmount.has_mounts_inside())
    };
    if reasons.is_empty() && actions.iter().all(is_plain) && !finding.prevention.is_empty() {
        finding.prevention += " Until then, `kubelet-guard watch` or `systemctl enable --now kubelet-guard.timer` keeps it small.";
    }
    let pods = blockers.into_iter().filter_map(|blocker| match blocker {
        Blocker::Pod(pod) => Some(InvolvedPod::new(PodRole::Blocker, pod)),
        Blocker::Namespace(_) => None,
    });
    finding.remedy(remedy).pods(pods).actions(actions)
}

fn way_past(blockers: &BTreeSet<Blocker>) -> String {
    let steps = blockers.iter().map(|blocker| match blocker {
        Blocker::Pod(pod) => format!("delete {pod}"),
        Blocker::Namespace(name) => format!("stop what runs in {name}"),
    });
    format!(
        "To free it, {}, and run `kubelet-guard fix` before a replacement starts. Until then it can grow.",
        list(steps)
    )
}

/// Where the host has the stacks' directory, or would have it: it may be stacked in containers alone.
fn host_paths(tree: &Tree, stacks: &[Stack]) -> BTreeSet<BytePath> {
    let on_host = |stack: &Stack| {
        let layer = &tree[stack.highest()];
        if tree.is_own(stack.highest()) {
            return vec![layer.point.clone()];
        }
        let same_device =
            tree.indices().map(|mount| &tree[mount]).filter(|mount| mount.device == layer.device);
        same_device
            .filter_map(|mount| Some(mount.point.join(layer.root.below(&mount.root)?)))
            .collect()
    };
    let distinct = if tree.is_own(stacks[0].highest()) { stacks } else { &stacks[..1] };
    distinct.iter().flat_map(on_host).collect()
}

/// Whether the stack is on a path where neither the kubelet nor a driver mounts, other than its source.
fn is_misplaced(tree: &Tree, stack: &Stack) -> bool {
    let layer = &tree[stack.highest()];
    let is_source =
        tree.outer(stack.highest()).is_some_and(|mount| shows_through(&tree[mount], layer));
    !is_source && PodVolume::of(&layer.point).is_none() && !contains(&layer.point, "/plugins/")
}

fn is_doubling(tree: &Tree, stack: &Stack) -> bool {
    stack.layers.windows(2).any(|pair| {
        let [upper, lower] =
            [pair[0], pair[1]].map(|mount| tree[mount].shared.or(tree[mount].master));
        upper.is_some() && upper == lower
    })
}
