mod collapse;

use std::collections::BTreeMap;

use self::collapse::Collapse;
use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::View;
use crate::model::kubelet::pod_of_volume;
use crate::model::mounts::{Source, Stack, Tree};
use crate::plan::{Action, Finding};

pub const CHECK: Check = Check {
    id: "mount-stack",
    title: "The same thing is mounted on one path again and again",
    explanation: "\
The node runs out of CPU, everything that reads the mount table slows down, and at last mounts
fail with:

    no space left on device

A container with a `Bidirectional` volume gets another volume mounted inside it, often the
service-account token by way of the image's link from /var/run to /run. That mount reaches the
host, lands on a peer of itself, and the count doubles at each restart. A program that mounts at
each start without looking builds the same, one layer at a time.

A path is reported from 16 identical layers (`--stack-depth`). `fix` unmounts only layers that lie
on an identical one, and only if every path then shows what it did: the volume, the first bind and
all other layers stay. Layers with mounts inside go when the layer beneath has the same mounts and
is their peer. A stack stays while another container has a mount of its own on it, which would go
too. What cannot be shown safe is reported with the reason. Mounts over autofs stay.

The stack grows while the kubelet runs. `systemctl enable --now kubelet-guard.timer` collapses it
every five minutes, until the pod is mended.",
    judge,
};

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let tree = planner.tree();
    let mut by_source = BTreeMap::<Source, Vec<Stack>>::new();
    for stack in tree.tops().flat_map(|top| view.stacks(tree, top)) {
        by_source.entry(tree.source(stack.layer)).or_default().push(stack);
    }
    if by_source.is_empty() {
        view.whole_table()?;
    }
    let report = |stacks: Vec<Stack>| {
        let finding = describe(view, planner.tree(), &stacks);
        let actions = collapse(view, planner, &stacks);
        // What an earlier run left shallow is a fault only while more of it can go.
        let is_deep = stacks.iter().any(|stack| stack.repeats >= view.policy.stack_depth);
        (is_deep || !actions.is_empty())
            .then(|| finding.remedy(next_step(view, &actions)).actions(actions))
    };
    Ok(by_source.into_values().filter_map(report).collect())
}

/// Collapses each stack, and refuses those that are still too deep when all have been tried:
/// one that cannot be reached may go with its peer.
fn collapse(view: &View, planner: &mut Planner, found: &[Stack]) -> Vec<Action> {
    let mut collapse = Collapse::new(planner);
    let obstacles: Vec<_> =
        found.iter().map(|stack| collapse.run(stack.top, stack.layer).err()).collect();
    let mut actions = collapse.finish();
    let tree = planner.tree();
    for (stack, obstacle) in found.iter().zip(obstacles) {
        let top = tree.downwards(stack.top).find(|&layer| tree.contains(layer));
        let remains = |top| {
            view.stacks(tree, top).iter().any(|it| {
                it.repeats >= view.policy.stack_depth
                    && tree[it.layer].shows_same(&tree[stack.layer])
            })
        };
        if let Some(top) = top.filter(|&top| remains(top)) {
            let covered = "a different mount lies on top of the repeated ones";
            actions.push(planner.refusal(top, obstacle.unwrap_or_else(|| covered.into())));
        }
    }
    actions
}

fn describe(view: &View, tree: &Tree, stacks: &[Stack]) -> Finding {
    let deepest = stacks.iter().max_by_key(|stack| stack.depth).unwrap_or(&stacks[0]);
    let layer = &tree[deepest.layer];
    let paths = stacks.iter().flat_map(|stack| [&tree[stack.layer].point, &tree[stack.layer].root]);
    let pod = paths.filter_map(|path| pod_of_volume(path)).min();
    let of_pod = pod.map(|uid| format!(", by a volume of {}", view.pod(&uid))).unwrap_or_default();
    let at_least = if view.node.table.incomplete.is_some() { "at least " } else { "" };
    let summary =
        format!("{at_least}{} mounts are stacked on {}{of_pod}", deepest.depth, layer.point);

    let is_doubling = layer.shared.is_some()
        && tree.below(deepest.layer).is_some_and(|below| tree[below].shared == layer.shared);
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
        let Stack { repeats, depth, .. } = stack;
        format!(
            "{}: {repeats} of {depth} layers are the same {}",
            tree[stack.top].point, layer.filesystem.kind
        )
    };
    Finding::warning(summary)
        .about(format!("{:?}", tree.source(deepest.layer)))
        .details(stacks.iter().map(line))
        .detail(cause)
        .prevention(format!(
            "{cure} Until then, `systemctl enable --now kubelet-guard.timer` keeps it small."
        ))
}

fn next_step(view: &View, actions: &[Action]) -> &'static str {
    if view.node.table.incomplete.is_some() {
        "`kubelet-guard fix --only mount-stack --timeout 0` collapses it, however long that takes."
    } else if actions.iter().all(Action::is_planned) {
        "`kubelet-guard fix` collapses it."
    } else {
        "What the guard refuses to unmount has to go by hand, or with a reboot."
    }
}
