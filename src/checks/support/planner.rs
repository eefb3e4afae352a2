//! Plans unmounts one after another, each against the tree that the earlier ones leave.

use std::sync::Arc;

use super::View;
use crate::mounts::{Index, Tree};
use crate::node::{ForeignMount, Known};
use crate::path::BytePath;
use crate::plan::{Action, Casualty, Status, Step};

const SANDBOXED: &str = "the unit's sandboxing (PrivateTmp=, ProtectSystem= and the like) gives the \
    guard a mount namespace of its own, so an unmount would not reach the kubelet; stop the \
    kubelet and run `kubelet-guard fix` from a shell";

pub struct Planner<'a> {
    tree: Tree<'a>,
    keep: &'a [BytePath],
    foreign: Option<&'a Known<Vec<ForeignMount>>>,
    /// Why nothing at all may be unmounted.
    barrier: Option<Arc<str>>,
}

impl<'a> Planner<'a> {
    pub fn new(tree: Tree<'a>, view: &View<'a>) -> Self {
        let sandboxed = view.node.live.as_ref().is_some_and(|live| live.sandboxed);
        let barrier = view.node.table.incomplete.as_deref().or(sandboxed.then_some(SANDBOXED));
        let foreign = view.node.live.as_ref().and_then(|live| live.foreign_mounts.as_ref());
        Self { tree, foreign, keep: &view.policy.keep, barrier: barrier.map(Into::into) }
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
        self.confirm_containers_keep_theirs(target)?;
        let casualties = self.tree.casualties(target);
        let protects =
            |kept: &&BytePath| casualties.iter().any(|&it| self.tree[it].point.is_within(kept));
        match self.keep.iter().find(protects) {
            Some(kept) => {
                Err(format!("--keep {kept} protects it or a mount that would go with it").into())
            }
            None => Ok(casualties),
        }
    }

    /// The unmount of a layer propagates to whatever others have put on the layer beneath.
    fn confirm_containers_keep_theirs(&self, target: Index) -> Result<(), Arc<str>> {
        let beneath = self.tree.below(target).map(|it| &self.tree[it]);
        let (Some(beneath), Some(group), Some(foreign)) =
            (beneath, beneath.and_then(|it| it.shared), self.foreign)
        else {
            return Ok(());
        };
        let foreign = foreign
            .as_ref()
            .map_err(|why| format!("what containers have mounted on it is not known: {why}"))?;
        let mut on_it = foreign
            .iter()
            .filter(|it| (it.on_device, &it.on_directory) == (beneath.device, &beneath.root))
            .peekable();
        let receivers = on_it.peek().map(|_| self.tree.receivers(group)).unwrap_or_default();
        // A group that has no member here may be a slave of any that has.
        let is_unseen = |other| !self.tree.indices().any(|it| self.tree[it].shared == Some(other));
        let is_reached = |it: &&ForeignMount| {
            [it.parent_shared, it.parent_master].iter().flatten().any(|it| receivers.contains(it))
                || it.parent_master.is_some_and(is_unseen)
        };
        on_it.find(is_reached).map_or(Ok(()), |ForeignMount { pid, point, .. }| {
            Err(format!("process {pid} has a mount of its own on {point}, which would go with it")
                .into())
        })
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
        Step::Unmount {
            path: self.tree[mounts[0]].point.clone(),
            is_spare_layer: self
                .tree
                .below(mounts[0])
                .is_some_and(|below| self.tree[below].shows_same(&self.tree[mounts[0]])),
            mounts: mounts
                .iter()
                .map(|&index| Casualty { index, id: self.tree[index].id })
                .collect(),
        }
    }
}
