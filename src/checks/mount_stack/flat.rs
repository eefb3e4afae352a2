//! Stacks in a flat table, which shows only how many mounts each path has.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::STACK;
use crate::checks::view::View;
use crate::plan::Finding;

pub fn findings(view: &View) -> Option<Finding> {
    let mut counts = HashMap::<_, usize>::default();
    view.node.table.mounts.iter().for_each(|mount| *counts.entry(&mount.point).or_default() += 1);
    let mut piles: Vec<_> =
        counts.into_iter().filter(|pile| pile.1 >= view.policy.stack_depth).collect();
    piles.sort_unstable_by_key(|&(point, count)| (Reverse(count), point.len(), point));
    let (point, count) = piles.first()?;
    let finding = Finding::warning(STACK, format!("{count} mounts are stacked on {point}"))
        .details(piles.iter().map(|(point, count)| format!("{point}: {count} layers")))
        .detail("This format does not show whether they are duplicates, so there is no plan.")
        .remedy("Run `kubelet-guard check` on the node, or save /proc/1/mountinfo.");
    Some(finding)
}
