//! Changing exactly the mounts that were judged, while others change the node: safety rules 3, 5 and 6.
//!
//! Each step is worked out again on the newest tables, and must come out as it was planned. No table
//! is ever quite current, so every path that the step can reach is looked up as well.

mod confirm;
mod monitor;
mod rejoin;
mod unmount;

use anyhow::{Result, bail};
use rustix::io::Errno;

use self::monitor::Monitor;
use super::notes::Notes;
use super::status_of;
use crate::facts::{NamespaceName, Node};
use crate::model::mounts::{MountTable, Tree};
use crate::observe::namespaces::OpenNamespaces;
use crate::os::deadline::Deadline;
use crate::plan::{Action, ActiveKubelet, Reason, Step};

pub struct MountRepairs<'a> {
    tables: Tables,
    monitor: Monitor<'a>,
    notes: Notes,
    /// The kernel has refused for want of privilege, and would again.
    is_forbidden: bool,
}

/// The guard's own namespace comes first, as in `OpenNamespaces` and in a `Tree`.
struct Tables {
    names: Vec<Option<NamespaceName>>,
    all: Vec<MountTable>,
}

/// Steps that are taken on one reading of the tables.
struct Pass<'p, 'a> {
    tables: &'p Tables,
    /// The tables, less what has been unmounted since.
    tree: Tree<'p>,
    monitor: &'p mut Monitor<'a>,
    notes: &'p mut Notes,
}

impl<'a> MountRepairs<'a> {
    pub fn new(
        node: &Node,
        open: OpenNamespaces,
        find_kubelet: &'a dyn Fn() -> Option<ActiveKubelet>,
        deadline: Deadline,
    ) -> Self {
        let others = node.namespaces().iter().map(|it| (Some(it.name), it.table.clone()));
        let (names, all) = [(None, node.table.clone())].into_iter().chain(others).unzip();
        let has_others = node.live.as_ref().is_some_and(|it| it.namespaces.known().is_some());
        Self {
            tables: Tables { names, all },
            monitor: Monitor::new(open, has_others, find_kubelet, deadline),
            notes: Notes::new(node),
            is_forbidden: false,
        }
    }

    /// Carries out the first of `actions`, and more until the tables have to be read again.
    /// Returns how many.
    pub(super) fn carry_out_some(&mut self, actions: &mut [&mut Action]) -> usize {
        let Self { tables, monitor, notes, is_forbidden } = self;
        notes.before_collapsing(actions);
        let refreshed = monitor.refresh(tables);
        let tree =
            Tree::with_others(&tables.all[0].mounts, tables.all[1..].iter().map(|it| &*it.mounts));
        let mut pass = Pass { tables, tree, monitor, notes };
        let mut count = 0;
        for action in actions.iter_mut().take_while(|it| it.step.changes_propagated_mounts()) {
            if count > 0 && pass.monitor.needs_refresh() {
                break;
            }
            let outcome = match &refreshed {
                _ if *is_forbidden => {
                    Err(anyhow::anyhow!("unmounting takes root and CAP_SYS_ADMIN"))
                }
                Ok(()) => pass.take(&action.step),
                Err(error) => {
                    Err(Reason::from(format!("cannot look for new mount namespaces: {error}"))
                        .into())
                }
            };
            *is_forbidden |= action.step.namespace().is_none()
                && outcome.as_ref().is_err_and(|it| it.downcast_ref() == Some(&Errno::PERM));
            action.status = status_of(outcome);
            count += 1;
        }
        let remaining: Vec<_> = pass.tree.namespaces().map(|it| pass.tree.remaining(it)).collect();
        tables.all.iter_mut().zip(remaining).for_each(|(table, mounts)| table.mounts = mounts);
        count
    }
}

impl Pass<'_, '_> {
    fn take(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Unmount(unmount) => self.unmount(unmount),
            Step::Rejoin { layer, peer } => self.rejoin(layer, peer),
            other => bail!("{other} changes no mount"),
        }
    }
}
