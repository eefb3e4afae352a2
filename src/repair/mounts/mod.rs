//! Changing exactly the mounts that were judged, while others change the node: safety rules 3, 5 and 6.
//!
//! Each step is worked out again on the newest tables, and must come out as it was planned. No table
//! is ever quite current, so every path that the step can reach is looked up as well.

mod confirm;
mod monitor;
mod paths;
mod rejoin;
mod restrict;
mod unmount;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use rustix::io::Errno;

use self::monitor::Monitor;
use self::paths::{Answers, Visitor};
use super::notes::Notes;
use super::{Shield, status_of};
use crate::facts::{NamespaceName, Node};
use crate::model::mounts::{MountTable, NamespaceIndex, Tree};
use crate::model::path::BytePath;
use crate::observe::namespaces::OpenNamespaces;
use crate::os::deadline::Deadline;
use crate::os::namespace;
use crate::os::progress::{self, Meter};
use crate::plan::{Action, FindKubelet, Status, Step};

pub struct MountRepairs<'a> {
    tables: Tables,
    monitor: Monitor<'a>,
    notes: Notes,
    answers: Answers,
    shield: &'a Shield,
    /// The kernel has denied permission, and would do so again.
    is_forbidden: bool,
}

/// The guard's own namespace comes first, as in `OpenNamespaces` and in a `Tree`.
struct Tables {
    names: Vec<Option<NamespaceName>>,
    all: Vec<MountTable>,
}

/// Steps that are taken on one reading of the tables, by a thread that may enter other namespaces.
struct Pass<'p, 'a> {
    tables: &'p Tables,
    /// The tables, without the mounts that have been unmounted since.
    tree: Tree<'p>,
    monitor: &'p mut Monitor<'a>,
    notes: &'p mut Notes,
    answers: &'p mut Answers,
    shield: &'a Shield,
    visitor: Visitor,
    /// The paths that an unmount reaches, by its parent's peer group and its directory there.
    reach: BTreeMap<(Option<u32>, BytePath), Paths>,
}

type Paths = BTreeSet<(NamespaceIndex, BytePath)>;

impl<'a> MountRepairs<'a> {
    pub fn new(
        node: &Node,
        open: OpenNamespaces,
        find_kubelet: FindKubelet<'a>,
        shield: &'a Shield,
        deadline: Deadline,
    ) -> Self {
        let others = node
            .namespaces()
            .iter()
            .map(|namespace| (Some(namespace.name), namespace.table.clone()));
        let (names, all) = [(None, node.table.clone())].into_iter().chain(others).unzip();
        let has_others = node.live.as_ref().is_some_and(|live| live.namespaces.known().is_some());
        Self {
            tables: Tables { names, all },
            monitor: Monitor::new(open, has_others, find_kubelet, deadline),
            notes: Notes::new(node),
            answers: Answers::default(),
            shield,
            is_forbidden: false,
        }
    }

    /// Carries out the first of `actions`, and more until the tables have to be read again.
    /// Returns how many.
    pub(super) fn carry_out_some(&mut self, actions: &mut [&mut Action], meter: &Meter) -> usize {
        self.notes.before_collapsing(actions);
        if let Err(error) = self.monitor.refresh(&mut self.tables) {
            let reason = format!("cannot look for new mount namespaces: {error}");
            actions[0].status = Status::Refused(reason.into());
            return 1;
        }
        let outcome = Visitor::new().and_then(|visitor| {
            namespace::in_a_thread(|| Ok(self.make_a_pass(actions, visitor, meter)))
        });
        outcome.unwrap_or_else(|error| {
            actions[0].status = Status::Failed(format!("cannot start a thread: {error}").into());
            1
        })
    }

    fn make_a_pass(
        &mut self,
        actions: &mut [&mut Action],
        visitor: Visitor,
        meter: &Meter,
    ) -> usize {
        let Self { tables, monitor, notes, answers, shield, is_forbidden } = self;
        let others = tables.all[1..].iter().map(|table| &*table.mounts);
        let tree = Tree::with_others(&tables.all[0].mounts, others);
        let mut pass =
            Pass { tables, tree, monitor, notes, answers, shield, visitor, reach: BTreeMap::new() };
        let mut count = 0;
        for action in
            actions.iter_mut().take_while(|action| action.step.changes_propagated_mounts())
        {
            if count > 0 && pass.monitor.needs_refresh() {
                break;
            }
            meter.advance(0);
            let outcome = match is_forbidden {
                true => Err(anyhow!("unmounting takes root and CAP_SYS_ADMIN")),
                false => pass.take(&action.step),
            };
            *is_forbidden |= action.step.namespace().is_none()
                && outcome.as_ref().is_err_and(|error| error.downcast_ref() == Some(&Errno::PERM));
            action.status = status_of(outcome);
            if action.is_done() {
                progress::note_advance();
            }
            meter.advance(1);
            count += 1;
        }
        let remaining: Vec<_> =
            pass.tree.namespaces().map(|namespace| pass.tree.remaining(namespace)).collect();
        tables.all.iter_mut().zip(remaining).for_each(|(table, mounts)| table.mounts = mounts);
        count
    }
}

impl Pass<'_, '_> {
    fn take(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Unmount(unmount) => self.unmount(unmount),
            Step::Rejoin { layer, peer } => self.rejoin(layer, peer),
            Step::Restrict(owed) => self.restrict_as_noted(owed),
            other => bail!("{other} changes no mount"),
        }
    }
}
