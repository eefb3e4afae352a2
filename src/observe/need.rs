//! The facts that take time to read, and so are read only for a check that asks for them.
//!
//! Each constructor of `Need` stands in the file that reads its fact.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::namespaces::OpenNamespaces;
use super::{Observation, Observer};
use crate::clients::systemd::reply_deadline_after_read;
use crate::facts::{Fact, Live};
use crate::model::cgroups::Hierarchies;
use crate::model::kubelet::Settings;
use crate::model::mounts::{MountTable, Tree};
use crate::os::deadline::Deadline;
use crate::os::progress;

/// A request for a fact. A check can make one, and only an `Observer` can meet it.
#[derive(Clone)]
pub struct Need {
    turn: Turn,
    /// Needs with the same name are met once, so the name includes the arguments.
    name: String,
    read: Arc<dyn Fn(&mut Reading) + Send + Sync>,
}

/// The order in which facts are read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    First,
    Usual,
    /// May take most of the run's time.
    Slow,
    Last,
}

/// What a reader works from. It stores its fact in `live`.
pub(super) struct Reading<'a> {
    pub live: &'a mut Live,
    pub observer: &'a Observer,
    pub settings: &'a Fact<Settings>,
    pub table: &'a MountTable,
    /// The guard's own mount namespace alone.
    pub tree: &'a Tree<'a>,
    pub hierarchies: &'a Hierarchies<'a>,
    pub open_namespaces: Option<&'a mut OpenNamespaces>,
    pub deadline: Deadline,
    table_read_time: Duration,
}

impl Reading<'_> {
    pub fn deadline_for_systemd(&self) -> Deadline {
        reply_deadline_after_read(self.deadline, self.table_read_time)
    }
}

impl Need {
    pub(super) fn new(
        name: impl Into<String>,
        read: impl Fn(&mut Reading) + Send + Sync + 'static,
    ) -> Self {
        Self { turn: Turn::Usual, name: name.into(), read: Arc::new(read) }
    }

    pub(super) fn in_turn(self, turn: Turn) -> Self {
        Self { turn, ..self }
    }
}

impl Ord for Need {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.turn, &self.name).cmp(&(other.turn, &other.name))
    }
}

impl PartialOrd for Need {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Need {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Need {}

impl Observer {
    /// Adds the facts of `needs` that `observation` lacks. Returns whether it lacked any.
    pub fn read(&self, observation: &mut Observation, mut needs: BTreeSet<Need>) -> bool {
        let Observation { node, read, open, read_time, .. } = observation;
        needs.retain(|need| read.insert(need.clone()));
        let Some(live) = node.live.as_mut().filter(|_| !needs.is_empty()) else { return false };
        let tree = &Tree::new(&node.table.mounts);
        let memberships = live.memberships.known().cloned();
        let hierarchies = &Hierarchies::new(tree, memberships.as_ref());
        let mut reading = Reading {
            live,
            observer: self,
            settings: &node.settings,
            table: &node.table,
            tree,
            hierarchies,
            open_namespaces: open.as_mut(),
            deadline: self.deadline,
            table_read_time: *read_time,
        };
        for need in needs {
            log::debug!("reading {}", need.name);
            progress::set("reading the node", 0);
            (need.read)(&mut reading);
        }
        true
    }
}
