//! Planning the removal of duplicate layers, first on the host and then wherever they are left.

use std::collections::BTreeSet;

use super::find;
use crate::checks::support::{Planner, cut};
use crate::checks::view::View;
use crate::facts::NamespaceName;
use crate::model::kubelet::pods::Pod;
use crate::model::mounts::safety::{self, Purpose};
use crate::model::mounts::{Index, Stack};
use crate::plan::{Action, Reason};

/// Peers with mounts inside go one at a time, and each step visits all the others. This bounds
/// that quadratic work; a later run does the rest.
const MAX_VISITS: usize = 20_000_000;

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub blockers: BTreeSet<Blocker>,
}

/// The owner of a mount that would go with the duplicates, or that lies on them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Pod(Pod),
    Namespace(NamespaceName),
}

/// `stacks` have one source.
pub fn plan(view: &View, planner: &mut Planner, stacks: &[Stack]) -> Plan {
    let (own, others): (Vec<_>, Vec<_>) =
        stacks.iter().partition(|stack| planner.tree().is_own(stack.highest()));
    let mut collapse = Collapse { view, planner, plan: Plan::default(), visits: 0 };
    collapse.all(&own);
    if collapse.plan.actions.iter().all(Action::is_planned) {
        collapse.all(&others);
    }
    collapse.plan
}

struct Collapse<'p, 'a> {
    view: &'p View<'p>,
    planner: &'p mut Planner<'a>,
    plan: Plan,
    visits: usize,
}

impl Collapse<'_, '_> {
    /// Refusals are worked out last, because unmounting one stack may remove its peer too.
    fn all(&mut self, stacks: &[&Stack]) {
        let obstacles: Vec<_> = stacks.iter().map(|stack| self.one(stack).err()).collect();
        for (stack, obstacle) in stacks.iter().zip(obstacles) {
            let tree = self.planner.tree();
            let layers: Vec<_> =
                stack.layers.iter().copied().filter(|&layer| tree.contains(layer)).collect();
            let Some(&highest) = layers.first() else { continue };
            let left = Stack { layers, depth: stack.depth };
            let is_unshared = cut::is_unshared(self.view, tree, highest);
            if is_unshared
                && let Some(rejoin) = self.planner.rejoin(highest).filter(|_| tree.is_own(highest))
            {
                self.plan.actions.push(rejoin);
            } else if is_unshared || find::is_too_large(self.view, tree, &left) {
                let obstacle = obstacle.unwrap_or(Reason::Buried);
                self.plan.blockers.extend(self.blockers(stack).unwrap_or_default());
                self.plan.actions.push(self.planner.refusal(highest, Purpose::Duplicate, obstacle));
            }
        }
    }

    /// Unmounts the top of the pile for as long as it and the layer below belong to `stack`.
    fn one(&mut self, stack: &Stack) -> Result<(), Reason> {
        let tree = self.planner.tree();
        if self
            .next_target(stack)
            .is_some_and(|top| tree.downwards(top).any(|mount| tree[mount].is("autofs")))
        {
            return Err("it lies over autofs, whose daemon owns these mounts".into());
        }
        while let Some(target) = self.next_target(stack) {
            let tree = self.planner.tree();
            let is_cut = cut::is_cut(self.view, tree, target);
            let purpose = if is_cut { Purpose::CutDuplicate } else { Purpose::Duplicate };
            let removal = self.planner.removal(target, purpose)?;
            if tree.has_mounts_inside(target) && tree[target].shared.is_some() {
                self.visits += stack.depth;
            }
            if self.visits > MAX_VISITS {
                return Err("it is too deep for one run; run the guard again".into());
            }
            self.plan.actions.push(self.planner.unmount(&removal, purpose));
        }
        Ok(())
    }

    /// What is in the way of the next unmount. Returns None if the host's own mounts are.
    fn blockers(&self, stack: &Stack) -> Option<Vec<Blocker>> {
        let (planner, tree) = (&*self.planner, self.planner.tree());
        let top = tree.top(stack.highest()).filter(|&mount| tree.is_visible(mount))?;
        let in_the_way = match self.next_target(stack) {
            Some(target) => safety::objecting_mounts(tree, &tree.removal(target)),
            None => vec![top],
        };
        let blocker = |mount| match planner.namespace(mount) {
            Some(name) => {
                Some(planner.pod_with(mount).map_or(Blocker::Namespace(name), Blocker::Pod))
            }
            None if tree[mount].shows_same(&tree[stack.highest()]) => None,
            None => planner.pod_shown_by(mount).map(Blocker::Pod),
        };
        in_the_way.into_iter().map(blocker).collect()
    }

    fn next_target(&self, stack: &Stack) -> Option<Index> {
        let tree = self.planner.tree();
        let is_of_the_stack = |layer: Index| tree[layer].shows_same(&tree[stack.highest()]);
        tree.top(stack.highest())
            .filter(|&top| is_of_the_stack(top) && tree.below(top).is_some_and(is_of_the_stack))
    }
}
