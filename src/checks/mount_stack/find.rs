//! Which stacks are faults.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use crate::checks::support::cut;
use crate::checks::view::View;
use crate::model::mounts::{Mount, Source, Stack, Tree};

/// For each source that is stacked too deep somewhere, its stacks in every namespace, the host's
/// first. The shallow ones are among them, or they would be the seed of the next.
pub fn stacks_by_source(view: &View, tree: &Tree) -> Vec<Vec<Stack>> {
    let mut by_source = BTreeMap::<Source, Vec<Stack>>::new();
    let tops = tree.namespaces().flat_map(|it| tree.tops_in(it));
    for stack in tops.flat_map(|top| tree.stacks(top)) {
        by_source.entry(tree[stack.highest()].source()).or_default().push(stack);
    }
    // What a container stacks by itself, out of the host's reach, is its own affair.
    let fed_by_host = LazyCell::new(|| tree.groups_fed_by_own());
    let receives =
        |it: &Mount| it.shared.into_iter().chain(it.master).any(|it| fed_by_host.contains(&it));
    let is_the_hosts =
        |it: &Stack| tree.is_own(it.highest()) || it.layers.iter().any(|&it| receives(&tree[it]));
    let is_fault = |it: &Stack| is_too_deep(view, it) || is_unfinished(view, tree, it);
    let faults = by_source
        .into_values()
        .filter(|stacks| stacks.iter().any(|it| is_fault(it) && is_the_hosts(it)));
    faults.map(|stacks| stacks.into_iter().filter(is_the_hosts).collect()).collect()
}

pub fn is_too_deep(view: &View, stack: &Stack) -> bool {
    stack.layers.len() >= view.policy.stack_depth
}

fn is_unfinished(view: &View, tree: &Tree, stack: &Stack) -> bool {
    let mut noted = view
        .node
        .live
        .iter()
        .flat_map(|it| it.unfinished.stacks.iter().chain(&it.unfinished_stacks));
    noted.any(|path| *path == tree[stack.highest()].point)
        || cut::is_cut(view, tree, stack.highest())
}
