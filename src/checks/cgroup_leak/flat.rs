//! Further cgroup mounts in a flat table, which does not show whose cgroup each has.

use super::SUSPECT;
use super::suspects::{Kind, Suspect};
use crate::checks::view::View;
use crate::model::mounts::Tree;
use crate::model::words::count;
use crate::plan::{Cause, Finding};

pub fn findings(view: &View, tree: &Tree, suspects: &[Suspect]) -> Vec<Finding> {
    // Inside its own hierarchy, the path of a mount tells whose cgroup it has.
    let (likely, others): (Vec<_>, Vec<_>) = suspects
        .iter()
        .filter(|suspect| suspect.kind != Kind::Deliberate)
        .partition(|suspect| suspect.kind == Kind::Dead);
    let describe = |suspect: &&Suspect| {
        let mut rules = view.picks(tree).iter();
        let picking =
            rules.find(|(_, picks)| picks.of(suspect.hierarchy.canonical) == Some(suspect.mount));
        let picked = picking.map(|(rule, _)| format!(", which {} pick", rule.kubelets()));
        format!(
            "line {}: {}{}",
            tree[suspect.mount].id,
            tree[suspect.mount].point,
            picked.unwrap_or_default()
        )
    };
    let report = |suspects: &[&Suspect], finding: fn(Cause, String) -> Finding, what: &str| {
        let first = &tree[suspects.first()?.mount].point;
        let finding = finding(
            SUSPECT,
            format!(
                "{what}: {}, the first on {first}",
                count(suspects.len(), "suspect cgroup mount")
            ),
        )
        .details(suspects.iter().map(describe))
        .detail("This format does not show which cgroup a mount has, so there is no plan.")
        .remedy("Run `kubelet-guard check` on the node, or save /proc/1/mountinfo.");
        Some(finding)
    };
    let likely =
        report(&likely, Finding::warning, "a container's cgroup is bound inside the real tree");
    likely
        .into_iter()
        .chain(report(&others, Finding::unknown, "cannot tell a leak from a copy"))
        .collect()
}
