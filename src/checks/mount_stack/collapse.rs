//! Taking repeated layers off a pile without changing what any path shows.

use std::sync::Arc;

use foldhash::HashMap;

use crate::checks::support::Planner;
use crate::model::mounts::{Index, MountSet, Tree};
use crate::plan::Action;

/// Peers with mounts inside go one at a time, and each step visits all the others. This bounds
/// that quadratic work; a later run takes up the rest.
const MAX_VISITS: usize = 20_000_000;

pub struct Collapse<'p, 'a> {
    planner: &'p mut Planner<'a>,
    actions: Vec<Action>,
    visits: usize,
}

impl<'p, 'a> Collapse<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>) -> Self {
        Self { planner, actions: Vec::new(), visits: 0 }
    }

    pub fn finish(self) -> Vec<Action> {
        self.actions
    }

    /// Unmounts the top of a pile for as long as it, and the layer below, are like `repeated`.
    pub fn run(&mut self, mut top: Index, repeated: Index) -> Result<(), Arc<str>> {
        let tree = self.planner.tree();
        if tree.downwards(top).any(|layer| tree[layer].is("autofs")) {
            return Err("it lies over autofs, whose daemon owns these mounts".into());
        }
        let depth = tree.downwards(top).count();
        loop {
            let tree = self.planner.tree();
            let is_repeated = |layer: &Index| tree[*layer].shows_same(&tree[repeated]);
            let present = tree.downwards(top).find(|&layer| tree.contains(layer));
            let lies_on_its_like =
                |layer: &Index| tree.below(*layer).as_ref().is_some_and(is_repeated);
            let Some(target) = present.filter(is_repeated).filter(lies_on_its_like) else {
                return Ok(());
            };
            let casualties = self.planner.casualties(target)?;
            confirm_nothing_changes(tree, &casualties)?;

            if tree.tops_inside(target).next().is_some() {
                self.visits += depth;
            }
            if self.visits > MAX_VISITS {
                return Err("it is too deep for one run; run the guard again".into());
            }
            self.actions.push(self.planner.unmount(&casualties));
            top = target;
        }
    }
}

fn confirm_nothing_changes(tree: &Tree, casualties: &[Index]) -> Result<(), Arc<str>> {
    let target = casualties[0];
    let going: MountSet = casualties.iter().copied().collect();
    let heir = |top| tree.downwards(top).find(|&layer| !going.contains(layer));
    let fault = |mount: Index, what: &str| {
        Err(format!("mount {} on {} would go, and {what}", tree[mount].id, tree[mount].point)
            .into())
    };
    let Some(next) = heir(target) else {
        return fault(
            target,
            "with it every layer, the first bind too, because all are peers of their parent",
        );
    };
    let has_mounts_inside = |mount| tree.tops_inside(mount).next().is_some();
    // A container that holds the top layer would stop seeing new volumes in the host's.
    if has_mounts_inside(target)
        && tree[target].shared.is_some_and(|it| Some(it) != tree[next].shared)
    {
        return fault(target, "it has mounts inside and is no peer of the layer beneath");
    }
    // Mounts inside the target are compared with it; the rest go by propagation.
    let echoes = &casualties[tree.subtree(target).len()..];
    for &mount in echoes.iter().chain([&target]) {
        let is_spare = match tree.below(mount) {
            Some(below) => tree[below].shows_same(&tree[mount]),
            None => is_transparent(tree, mount),
        };
        if !is_spare || mount != target && has_mounts_inside(mount) {
            return fault(mount, "it is no duplicate");
        }
        let view_is_kept = tree.above(mount).is_some()
            || match heir(mount) {
                Some(heir) => looks_same(tree, mount, heir),
                None => tree
                    .downwards(mount)
                    .last()
                    .is_some_and(|it| tree[it].flags == tree[mount].flags),
            };
        if !view_is_kept {
            return fault(mount, "the layer beneath has other options, or other mounts inside");
        }
    }
    Ok(())
}

/// A directory bound onto itself that hides nothing, as propagation puts on a bind's source.
fn is_transparent(tree: &Tree, mount: Index) -> bool {
    let bind = &tree[mount];
    let hides =
        |other: Index| tree[other].point != bind.point && tree[other].point.is_within(&bind.point);
    tree.parent(mount).is_some_and(|host| {
        (tree[host].device, tree[host].flags) == (bind.device, bind.flags)
            && tree[host].locate(&bind.point) == bind.root
            && !tree.tops_inside(host).any(hides)
    })
}

/// Whether two layers on one path show the same files, mounts inside included.
fn looks_same(tree: &Tree, one: Index, other: Index) -> bool {
    let inside = |host| {
        let distinct_layers = |top| {
            let mut layers: Vec<_> = tree.downwards(top).collect();
            layers.dedup_by(|lower, upper| looks_same(tree, *lower, *upper));
            layers
        };
        tree.tops_inside(host)
            .map(|top| (&tree[top].point, distinct_layers(top)))
            .collect::<HashMap<_, _>>()
    };
    if !tree[one].shows_same(&tree[other]) || tree[one].flags != tree[other].flags {
        return false;
    }
    let (ours, theirs) = (inside(one), inside(other));
    ours.len() == theirs.len()
        && ours.iter().all(|(point, ours)| {
            theirs.get(point).is_some_and(|theirs| {
                ours.len() == theirs.len()
                    && ours.iter().zip(theirs).all(|(&a, &b)| looks_same(tree, a, b))
            })
        })
}
