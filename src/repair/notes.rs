//! What one run leaves for the next: safety rule 9. A note that cannot be written is no reason to stop.

use foldhash::HashSet;

use crate::facts::{Collapsed, Fact, Node, Restriction, Unfinished};
use crate::model::mounts::Mount;
use crate::model::path::BytePath;
use crate::os::state::{self, VersionMemo};
use crate::plan::{Action, Finding, Reason};

const LAYERS_PER_NOTE: usize = 64;

pub(super) struct Notes(Unfinished);

impl Notes {
    pub fn new(node: &Node) -> Self {
        Self(node.live.as_ref().map(|live| live.unfinished.clone()).unwrap_or_default())
    }

    pub fn before_collapsing(&mut self, actions: &[&mut Action]) {
        let before = (self.0.stacks.len(), self.0.collapsed.len());
        for layer in actions.iter().filter_map(|action| Some(action.step.duplicate()?.target())) {
            if !self.0.stacks.contains(&layer.point) {
                self.0.stacks.push(layer.point.clone());
            }
            if !self.0.collapsed.iter().any(|stack| stack.is_source_of(layer)) {
                self.0.collapsed.push(Collapsed { device: layer.device, root: layer.root.clone() });
            }
        }
        if before != (self.0.stacks.len(), self.0.collapsed.len()) {
            store(&self.0);
        }
    }

    pub fn found_locked(&mut self, layer: &Mount) {
        self.0.locked.push(layer.clone());
        store(&self.0);
    }

    /// `layers` has the layer to be cut and those that may follow, to save a write for each.
    pub fn before_cutting<'a>(&mut self, layers: impl IntoIterator<Item = &'a Mount>) {
        let mut layers = layers.into_iter().take(LAYERS_PER_NOTE).peekable();
        if layers.peek().is_some_and(|first| !self.0.has_cut(first)) {
            self.0.cut.extend(layers.cloned());
            store(&self.0);
        }
    }

    pub fn before_uncovering(&mut self, restrictions: Vec<Restriction>) {
        self.0.restrictions.extend(restrictions);
        store(&self.0);
    }

    pub fn after_restricting(&mut self, is_settled: impl Fn(&Mount) -> bool) {
        self.0.restrictions.retain(|owed| !is_settled(&owed.mount));
        store(&self.0);
    }

    /// The file may be out of date: a note about a mount that is gone has no effect.
    pub fn after_detaching(&mut self, layer: &Mount) {
        self.0.cut.retain(|mount| mount.identity() != layer.identity());
    }

    pub fn before_taking_apart(&mut self, tmpfs: &Mount) {
        self.0.leaked_trees.push(tmpfs.clone());
        store(&self.0);
    }

    pub fn after_taking_apart(&mut self) {
        self.0.leaked_trees.pop();
    }
}

/// Drops the notes about mounts that `node` no longer has. Notes about stacks stay unless
/// `stack_findings` has what `mount-stack` found in `node`.
pub fn forget_finished(node: &Node, stack_findings: Option<&[&Finding]>) {
    if node.table.incomplete.is_some() {
        return;
    }
    let noted = state::UNFINISHED.load();
    let mut left = noted.clone();
    left.leaked_trees
        .retain(|noted| node.table.mounts.iter().any(|mount| mount.identity() == noted.identity()));
    if let Some(findings) = stack_findings {
        let actions = findings.iter().flat_map(|finding| &finding.actions);
        let paths: HashSet<_> = actions.filter_map(|action| action.step.path()).collect();
        let has_work = |path: &BytePath| paths.contains(path);
        left.stacks.retain(has_work);
        left.cut.retain(|layer| has_work(&layer.point));
        left.restrictions.retain(|owed| has_work(&owed.mount.point));
        if let Some(live) = &node.live {
            if findings.is_empty() && live.users_stacks.known().is_some() {
                left.collapsed.clear();
            }
            if let Fact::Known(namespaces) = &live.namespaces {
                let mounts = || namespaces.iter().flat_map(|namespace| &namespace.table.mounts);
                left.locked
                    .retain(|layer| mounts().any(|mount| mount.identity() == layer.identity()));
            }
        }
    }
    if left != noted {
        store(&left);
    }
}

/// The hook searches the other namespaces only when told to, so that a healthy start stays quick.
pub fn tell_the_hook(node: &Node, stack_findings: &[&Finding]) {
    let Some(live) = node.live.as_ref().filter(|live| live.namespaces.known().is_some()) else {
        return;
    };
    let is_for_the_hook = |action: &Action| {
        action.step.namespace().is_some() && action.status.reason().is_none_or(Reason::may_pass)
    };
    let has_work = stack_findings.iter().flat_map(|finding| &finding.actions).any(is_for_the_hook);
    if has_work != live.has_stack_in_a_container
        && let Err(error) = state::STACK_IN_A_CONTAINER.store(&has_work)
    {
        log::debug!("cannot leave a note for the hook: {error}");
    }
}

pub fn keep_version(memo: Option<VersionMemo>) {
    if let Some(Err(error)) = memo.map(|memo| memo.store()) {
        log::debug!("cannot note the kubelet's version: {error}");
    }
}

fn store(unfinished: &Unfinished) {
    if let Err(error) = state::UNFINISHED.store(unfinished) {
        log::debug!("cannot note what is unfinished: {error}");
    }
}
