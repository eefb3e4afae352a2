//! Plans unmounts one after another, each against the tree that the earlier ones leave.

use std::sync::Arc;

use super::foreign;
use crate::checks::view::View;
use crate::facts::Node;
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;
use crate::plan::{Action, Casualties, Casualty, Status, Step};

const SANDBOXED: &str = "the unit's sandboxing (PrivateTmp=, ProtectSystem= and the like) gives the \
    guard a mount namespace of its own, so an unmount would not reach the kubelet; stop the \
    kubelet and run `kubelet-guard fix` from a shell";

pub struct Planner<'a> {
    tree: Tree<'a>,
    keep: &'a [BytePath],
    node: &'a Node,
    /// Why nothing at all may be unmounted.
    barrier: Option<Arc<str>>,
}

impl<'a> Planner<'a> {
    pub fn new(tree: Tree<'a>, view: &View<'a>) -> Self {
        let sandboxed = view.node.live.as_ref().is_some_and(|live| live.sandboxed);
        let barrier = view.node.table.incomplete.as_deref().or(sandboxed.then_some(SANDBOXED));
        Self { tree, node: view.node, keep: &view.policy.keep, barrier: barrier.map(Into::into) }
    }

    pub fn tree(&self) -> &Tree<'a> {
        &self.tree
    }

    /// All that unmounting `target` would remove, or why no check may unmount it.
    pub fn casualties(&self, target: Index) -> Result<Vec<Index>, Arc<str>> {
        if let Some(barrier) = &self.barrier {
            return Err(barrier.clone());
        }
        if !self.tree.is_visible(target) {
            return Err("another mount covers it, and only the top one can be unmounted".into());
        }
        foreign::confirm_unharmed(self.node, &self.tree, target)?;
        let casualties = self.tree.casualties(target);
        if self.node.live.is_some() && !casualties.iter().all(|&it| self.tree.is_in_order(it)) {
            return Err("this kernel has put mounts side by side on one spot, and which is seen is not certain".into());
        }
        let protects =
            |kept: &&BytePath| casualties.iter().any(|&it| self.tree[it].point.is_within(kept));
        match self.keep.iter().find(protects) {
            Some(kept) => {
                Err(format!("--keep {kept} protects it or a mount that would go with it").into())
            }
            None => Ok(casualties),
        }
    }

    /// Takes what `casualties` returned out of the tree.
    pub fn unmount(&mut self, casualties: &[Index]) -> Action {
        let step = self.step(casualties);
        self.tree.remove(casualties);
        Action::planned(step)
    }

    pub fn refusal(&self, target: Index, reason: Arc<str>) -> Action {
        Action { step: self.step(&[target]), status: Status::Refused(reason) }
    }

    fn step(&self, mounts: &[Index]) -> Step {
        let casualty = |&index: &Index| Casualty { index, id: self.tree[index].id };
        Step::Unmount {
            path: self.tree[mounts[0]].point.clone(),
            is_spare_layer: self
                .tree
                .below(mounts[0])
                .is_some_and(|below| self.tree[below].shows_same(&self.tree[mounts[0]])),
            mounts: match mounts {
                [only] => Casualties::One(casualty(only)),
                all => Casualties::Many(all.iter().map(casualty).collect()),
            },
        }
    }
}
