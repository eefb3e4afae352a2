//! What one run leaves for the next: safety rule 9. A note that cannot be written is no reason to stop.

use std::collections::BTreeSet;

use crate::facts::{Node, Unfinished};
use crate::model::mounts::Mount;
use crate::model::path::BytePath;
use crate::os::state::{self, VersionMemo};
use crate::plan::{Action, Finding};

pub(super) struct Notes(Unfinished);

impl Notes {
    pub fn new(node: &Node) -> Self {
        Self(node.live.as_ref().map(|it| it.unfinished.clone()).unwrap_or_default())
    }

    pub fn before_collapsing(&mut self, actions: &[&mut Action]) {
        let paths = actions.iter().filter_map(|it| Some(&it.step.duplicate()?.target().point));
        let new: BTreeSet<_> =
            paths.filter(|path| !self.0.stacks.contains(path)).cloned().collect();
        if !new.is_empty() {
            self.0.stacks.extend(new);
            store(&self.0);
        }
    }

    pub fn before_cutting(&mut self, layer: &Mount) {
        self.0.cut.push(layer.clone());
        store(&self.0);
    }

    /// The file may lag: a note of a mount that is gone does nothing.
    pub fn after_detaching(&mut self, layer: &Mount) {
        self.0.cut.retain(|it| it.identity() != layer.identity());
    }

    pub fn before_taking_apart(&mut self, tmpfs: &Mount) {
        self.0.leaked_trees.push(tmpfs.clone());
        store(&self.0);
    }

    pub fn after_taking_apart(&mut self) {
        self.0.leaked_trees.pop();
    }
}

/// Drops the notes of what `node`, the last look, no longer has. Those of stacks stay unless
/// `stack_findings` has the verdict of that look.
pub fn forget_finished(node: &Node, stack_findings: Option<&[&Finding]>) {
    let Some(live) = node.live.as_ref().filter(|_| node.table.incomplete.is_none()) else { return };
    let noted = state::UNFINISHED.load();
    let mut left = noted.clone();
    left.leaked_trees
        .retain(|noted| node.table.mounts.iter().any(|it| it.identity() == noted.identity()));
    if let Some(findings) = stack_findings {
        let actions = findings.iter().flat_map(|it| &it.actions);
        let paths: BTreeSet<_> = actions.filter_map(|it| it.step.path()).collect();
        let has_work = |path: &BytePath| paths.contains(path);
        left.stacks.retain(has_work);
        left.cut.retain(|it| has_work(&it.point));
        if !live.unfinished_stacks.iter().all(has_work) {
            let paths = live.unfinished_stacks.iter().filter(|it| has_work(it)).cloned().collect();
            let _ = state::UNFINISHED_STACKS.store(&paths);
        }
    }
    if left != noted {
        store(&left);
    }
}

pub fn keep_version(memo: Option<VersionMemo>) {
    let _ = memo.map(|memo| memo.store());
}

fn store(unfinished: &Unfinished) {
    if let Err(error) = state::UNFINISHED.store(unfinished) {
        log::debug!("cannot note what is unfinished: {error}");
    }
}
