//! Which stacks and piles are faults.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use crate::checks::support::cut;
use crate::checks::view::View;
use crate::model::mounts::{Index, Mount, Source, Stack, Tree};

/// Two layers are often deliberate, whatever is inside them.
const FEWEST_COSTLY_LAYERS: usize = 3;

/// For each source that is stacked too deep somewhere, its stacks in every namespace, the host's
/// first. Shallow stacks are included, or the doubling would start again from them.
pub fn stacks_by_source(view: &View, tree: &Tree) -> Vec<Vec<Stack>> {
    let mut by_source = BTreeMap::<Source, Vec<Stack>>::new();
    let tops = tree.namespaces().flat_map(|namespace| tree.tops_in(namespace));
    for stack in tops.flat_map(|top| stacks_in(view, tree, top)) {
        by_source.entry(tree[stack.highest()].source()).or_default().push(stack);
    }
    // A stack that a container builds, and that the host cannot reach, is left alone.
    let fed_by_host = LazyCell::new(|| tree.groups_fed_by_own());
    let receives = |mount: &Mount| {
        mount.shared.into_iter().chain(mount.master).any(|group| fed_by_host.contains(&group))
    };
    let is_the_hosts = |stack: &Stack| {
        tree.is_own(stack.highest()) || stack.layers.iter().any(|&layer| receives(&tree[layer]))
    };
    let is_fault =
        |stack: &Stack| is_too_large(view, tree, stack) || is_unfinished(view, tree, stack);
    let faults = by_source
        .into_values()
        .filter(|stacks| stacks.iter().any(|stack| is_fault(stack) && is_the_hosts(stack)));
    faults.map(|stacks| stacks.into_iter().filter(is_the_hosts).collect()).collect()
}

/// The tops of the host's piles that are too deep, and that no stack in them accounts for.
pub fn mixed_piles(view: &View, tree: &Tree) -> Vec<Index> {
    let is_fault = |&top: &Index| {
        let mut roots_layers =
            tree.downwards(top).filter(|&layer| !tree[layer].filesystem.is_users_fuse);
        roots_layers.nth(mount_limit(view) - 1).is_some()
            && (has_many_sources(view, tree, top)
                || !tree.stacks(top).iter().any(|stack| is_too_large(view, tree, stack)))
    };
    tree.tops().filter(is_fault).collect()
}

/// In other namespaces only the depth counts: sandboxes bind whole trees onto themselves.
pub fn is_too_large(view: &View, tree: &Tree, stack: &Stack) -> bool {
    stack.layers.len() >= view.policy.stack_depth
        || stack.layers.len() >= FEWEST_COSTLY_LAYERS
            && tree.is_own(stack.highest())
            && cost(tree, stack) >= mount_limit(view)
}

/// How many mounts a collapse to one layer would remove.
pub fn cost(tree: &Tree, stack: &Stack) -> usize {
    stack.layers[1..].iter().map(|&layer| tree.subtree(layer).len()).sum()
}

/// In a pile of many different mounts only the stack on top can go. The pile is reported as one.
fn stacks_in(view: &View, tree: &Tree, top: Index) -> Vec<Stack> {
    let mut stacks = tree.stacks(top);
    if stacks.len() > 1 && has_many_sources(view, tree, top) {
        stacks.retain(|stack| stack.highest() == top);
    }
    stacks
}

/// Where not all of the mounts are identical layers, it takes twice as many to make a fault.
fn mount_limit(view: &View) -> usize {
    view.policy.stack_depth.saturating_mul(2)
}

fn has_many_sources(view: &View, tree: &Tree, top: Index) -> bool {
    tree.count_sources(top) >= mount_limit(view)
}

fn is_unfinished(view: &View, tree: &Tree, stack: &Stack) -> bool {
    let live = view.node.live.iter();
    let mut noted = live.flat_map(|live| &live.unfinished.stacks);
    noted.any(|path| *path == tree[stack.highest()].point)
        || cut::is_cut(view, tree, stack.highest())
}
