//! Noticing what others change during a repair: mounts, namespaces, and whether a kubelet runs.

use std::io;
use std::time::{Duration, Instant};

use super::Tables;
use crate::model::mounts::{Mount, NamespaceIndex};
use crate::observe::mountinfo;
use crate::observe::namespaces::{OpenNamespace, OpenNamespaces};
use crate::os::deadline::Deadline;
use crate::plan::{ActiveKubelet, FindKubelet, Reason};

/// A table that reads faster than this is read again after every change. It is also the greatest
/// age of a search of /proc.
const BRIEF: Duration = Duration::from_millis(50);

/// A container or a kubelet needs at least this long from its start to its first mount.
const INSTANT: Duration = Duration::from_millis(2);

pub struct Monitor<'a> {
    open: OpenNamespaces,
    /// The plan rests on the other namespaces.
    has_others: bool,
    find_kubelet: FindKubelet<'a>,
    pub deadline: Deadline,
    /// The last search for new namespaces, and the last that found no kubelet.
    namespaces_searched: Search,
    kubelet_searched: Search,
    /// A lookup has shown that the tables are out of date.
    is_contradicted: bool,
    /// For each table, whether it has a mount that is shared or a slave. No step reaches the others.
    is_connected: Vec<bool>,
}

/// A search of /proc is repeated once it is ten times as old as it took, within those two bounds.
struct Search {
    good_until: Instant,
}

impl Search {
    fn never_made() -> Self {
        Self { good_until: Instant::now() }
    }

    fn timed<T>(&mut self, search: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let found = search();
        self.good_until = Instant::now() + (10 * started.elapsed()).clamp(INSTANT, BRIEF);
        found
    }

    fn is_due(&self) -> bool {
        Instant::now() >= self.good_until
    }
}

impl<'a> Monitor<'a> {
    pub fn new(
        open: OpenNamespaces,
        has_others: bool,
        find_kubelet: FindKubelet<'a>,
        deadline: Deadline,
    ) -> Self {
        Self {
            open,
            has_others,
            find_kubelet,
            deadline,
            namespaces_searched: Search::never_made(),
            kubelet_searched: Search::never_made(),
            is_contradicted: false,
            is_connected: Vec::new(),
        }
    }

    /// Reads every table that has changed, however long that takes, and every new namespace.
    pub fn refresh(&mut self, tables: &mut Tables) -> io::Result<()> {
        self.is_contradicted = false;
        self.open.read_changed(&mut tables.all, self.deadline);
        if self.has_others {
            let known: Vec<_> = tables.all.iter().collect();
            for new in
                self.namespaces_searched.timed(|| self.open.read_new(&known, self.deadline))?
            {
                tables.names.push(Some(new.name));
                tables.all.push(new.table);
            }
        }
        let propagates = |mount: &Mount| mount.shared.is_some() || mount.master.is_some();
        self.is_connected =
            tables.all.iter().map(|table| table.mounts.iter().any(propagates)).collect();
        self.is_connected[NamespaceIndex::OWN.position()] = true;
        Ok(())
    }

    pub fn needs_refresh(&mut self) -> bool {
        let is_due = |open: &mut OpenNamespace| {
            open.watch.has_changed() && (open.watch.read_time() < BRIEF || open.watch.is_stale())
        };
        let is_search_due = self.has_others && self.namespaces_searched.is_due();
        let polled = self
            .open
            .all
            .iter_mut()
            .zip(&self.is_connected)
            .filter(|(_, is_connected)| is_search_due || **is_connected);
        mountinfo::poll_all(polled.filter_map(|(open, _)| Some(&mut open.as_mut()?.watch)));
        self.is_contradicted
            || self.deadline.has_passed()
            || is_search_due && self.namespaces_searched.timed(|| self.open.has_new())
            || self.open.all.iter_mut().flatten().any(is_due)
    }

    pub fn active_kubelet(&mut self) -> Option<ActiveKubelet> {
        if !self.kubelet_searched.is_due() {
            return None;
        }
        let kubelet = self.kubelet_searched.timed(self.find_kubelet)?;
        self.kubelet_searched = Search::never_made();
        Some(kubelet)
    }

    /// Whether the table can be read twice more: to confirm a cut, and to undo one that stays.
    pub fn has_time_to_read(&mut self, namespace: NamespaceIndex) -> bool {
        let remaining =
            if self.deadline.is_fixed() { self.deadline.remaining() } else { Duration::MAX };
        self.namespace(namespace).is_ok_and(|open| 2 * open.watch.read_time() < remaining)
    }

    pub fn namespace(&mut self, namespace: NamespaceIndex) -> Result<&mut OpenNamespace, Reason> {
        let open = self.open.all.get_mut(namespace.position()).and_then(Option::as_mut);
        open.ok_or_else(|| "a mount namespace that it can reach cannot be opened".into())
    }

    /// Makes the next step read the table of `namespace` again.
    pub fn distrust(&mut self, namespace: NamespaceIndex) {
        self.is_contradicted = true;
        if let Ok(open) = self.namespace(namespace) {
            open.watch.mark_changed();
        }
    }

    /// Runs `change`, and does not count its effect on `namespaces` as a change to their tables.
    pub fn with_own_change<T, E>(
        &mut self,
        namespaces: &[NamespaceIndex],
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.for_each(namespaces, |open| _ = open.watch.poll());
        change().inspect(|_| self.for_each(namespaces, |open| open.watch.skip_own_change()))
    }

    fn for_each(&mut self, namespaces: &[NamespaceIndex], visit: impl Fn(&mut OpenNamespace)) {
        namespaces.iter().for_each(|&namespace| _ = self.namespace(namespace).map(&visit));
    }
}
