//! The finding for the stacks of one source.

use crate::checks::support::{Planner, cut};
use crate::checks::view::View;
use crate::model::kubelet::pod_of_volume;
use crate::model::mounts::Stack;
use crate::model::words::count;
use crate::plan::{Action, Finding, Reason};

pub fn describe(view: &View, planner: &Planner, stacks: &[Stack]) -> Finding {
    let tree = planner.tree();
    let (own, others) = stacks.split_at(stacks.partition_point(|it| tree.is_own(it.highest())));
    let shown = if own.is_empty() { others } else { own };
    let deepest = shown.iter().max_by_key(|stack| stack.depth).unwrap_or(&stacks[0]);
    let layer = &tree[deepest.highest()];
    let subject = format!("{:?}", layer.source());

    if let Some(stack) = stacks.iter().find(|it| cut::is_unshared(view, tree, it.highest())) {
        let place = planner.place(stack.highest());
        return Finding::warning(format!("mounts made under {place} no longer propagate"))
            .about(subject)
            .detail(format!("A collapse was interrupted, and left the top of its {} layers unshared.", stack.depth))
            .detail("A running container does not get the volumes that were mounted there since, until it restarts.");
    }

    let paths = shown.iter().map(|it| &tree[it.highest()]).flat_map(|it| [&it.point, &it.root]);
    let pod = paths.filter_map(|path| pod_of_volume(path)).min();
    let of_pod = pod.map(|uid| format!(", by a volume of {}", view.pod(&uid))).unwrap_or_default();
    let at_least = if view.node.table.incomplete.is_some() { "at least " } else { "" };
    let place = planner.place(deepest.highest());
    let summary = format!("{at_least}{} mounts are stacked on {place}{of_pod}", deepest.depth);

    let is_doubling = deepest.layers.windows(2).any(|it| {
        let [upper, lower] = [it[0], it[1]].map(|it| tree[it].shared.or(tree[it].master));
        upper.is_some() && upper == lower
    });
    let (cause, cure) = if is_doubling {
        (
            "The layers are peers, so each new mount doubles them. Likely cause: a container has a \
             volume mounted inside a Bidirectional one, as through an image's link from /var/run to /run.",
            "In the pod, use HostToContainer instead of Bidirectional, or narrow that hostPath so \
             that no other volume falls inside it (for a token, set automountServiceAccountToken: false).",
        )
    } else {
        (
            "Likely cause: a program, or a container with a Bidirectional volume, mounts it at each start.",
            "Have it check for the mount first, or use HostToContainer instead of Bidirectional in the pod.",
        )
    };
    let line = |stack: &Stack| {
        let (place, kind) = (planner.place(stack.highest()), &layer.filesystem.kind);
        format!("{place}: {} of {} layers are the same {kind}", stack.layers.len(), stack.depth)
    };
    let namespaces =
        others.chunk_by(|a, b| tree.namespace(a.highest()) == tree.namespace(b.highest())).count();
    let spread = (!own.is_empty() && namespaces > 0)
        .then(|| format!("It has spread to {}.", count(namespaces, "other mount namespace")));
    Finding::warning(summary)
        .about(subject)
        .details(shown.iter().map(line))
        .details(spread)
        .detail(cause)
        .prevention(cure)
}

pub fn with_actions(view: &View, mut finding: Finding, actions: Vec<Action>) -> Finding {
    let reasons: Vec<_> = actions.iter().filter_map(|it| it.status.reason()).collect();
    let remedy = if view.node.table.incomplete.is_some() {
        "`kubelet-guard fix --only mount-stack --timeout 0` collapses it, however long that takes."
    } else if reasons.is_empty() {
        "`kubelet-guard fix` collapses it."
    } else if reasons.iter().all(|it| **it == Reason::KubeletRuns) {
        "Restarting the kubelet clears it and keeps the pods. Without the drop-in, stop it and run `kubelet-guard fix`."
    } else {
        "What the guard refuses to unmount has to go by hand, or with a reboot."
    };
    let is_plain = |it: &Action| it.step.duplicate().is_some_and(|it| !it.has_mounts_inside());
    if reasons.is_empty() && actions.iter().all(is_plain) && !finding.prevention.is_empty() {
        finding.prevention +=
            " Until then, `systemctl enable --now kubelet-guard.timer` keeps it small.";
    }
    finding.remedy(remedy).actions(actions)
}
