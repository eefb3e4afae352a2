//! Confirming, just before a step, that it will do what was planned.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use rustix::fs::{fstat, major, minor};

use super::Pass;
use crate::facts::NamespaceName;
use crate::model::mounts::safety::{self, Purpose, Restriction};
use crate::model::mounts::{Identity, Index, Mount, NamespaceIndex, Removal, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::walk;
use crate::plan::{Reason, Unmount};

/// A mount, as the system calls name it.
pub struct Target {
    pub mount: Index,
    /// The directory that its mount point is in. A handle on the mount itself would keep it busy.
    pub directory: OwnedFd,
}

impl Pass<'_, '_> {
    /// The planned mount, if its mount point still leads to it in the tables.
    pub(super) fn find(
        &self,
        namespace: Option<NamespaceName>,
        planned: &Mount,
    ) -> Result<Index, Reason> {
        let names = &self.tables.names;
        let namespace =
            self.tree.namespaces().find(|candidate| names[candidate.position()] == namespace);
        let found = namespace.and_then(|namespace| self.tree.resolve_in(namespace, &planned.point));
        let is_planned = |&mount: &Index| {
            self.tree[mount].identity() == planned.identity() && self.tree.is_visible(mount)
        };
        found.filter(is_planned).ok_or(Reason::TableChanged)
    }

    /// What `planned` removes now, if that is the same and is still harmless.
    pub(super) fn confirm_removal(
        &mut self,
        planned: &Unmount,
    ) -> Result<(Removal, Vec<Restriction>), Reason> {
        let tree = &self.tree;
        let target = self.find(planned.namespace, planned.target())?;
        let is_local = planned.purpose == Purpose::Leak && !tree.propagates(target);
        let mut relevant = self.tables.all.iter().take(if is_local { 1 } else { usize::MAX });
        if let Some(why) = relevant.find_map(|table| table.incomplete.as_ref()) {
            log::debug!("{} stays for now: {why}", planned.target().point);
            return Err(Reason::TableChanged);
        }
        let removal = tree.removal(target);
        let here = removal.all().iter().filter(|&&mount| {
            tree.is_own(mount) || tree.namespace(mount) == tree.namespace(target)
        });
        let is_as_planned = here.map(|&mount| tree[mount].identity()).collect::<HashSet<_>>()
            == planned.mounts.iter().map(Mount::identity).collect()
            && removal.all().iter().all(|&mount| tree.is_in_order(mount));
        let harmless = safety::confirm(tree, &removal, planned.purpose).ok();
        let restrictions = harmless.filter(|_| is_as_planned).ok_or(Reason::TableChanged)?;
        self.confirm_paths_in_reach(target).map(|()| (removal, restrictions))
    }

    /// Looks up each path in reach, where a mount that is newer than the tables would show.
    pub(super) fn confirm_paths_in_reach(&mut self, target: Index) -> Result<(), Reason> {
        let Some(parent) = self.tree.parent(target) else { return Ok(()) };
        let own_path = (self.tree.namespace(target), self.tree[target].point.clone());
        let Mount { device, shared, .. } = self.tree[parent];
        // Peers reach the same paths, and unmounts never add to those.
        let known = self.reach.entry((shared, self.tree[parent].locate(&own_path.1)));
        let reach = known.or_insert_with(|| self.tree.paths_in_reach(parent, &own_path.1));
        // The target's own path is confirmed when it is opened.
        let paths: Vec<_> = reach.iter().filter(|path| **path != own_path).cloned().collect();
        for (namespace, path) in paths {
            let Some(expected) =
                self.tree.resolve_in(namespace, &path).map(|mount| self.tree.get(mount))
            else {
                continue;
            };
            // Another filesystem covers the path. The unmount cannot reach into that, and it might hang.
            if expected.point != path && expected.device != device {
                continue;
            }
            if !self.leads_to(namespace, &path, expected)? {
                self.monitor.distrust(namespace);
                return Err(Reason::TableChanged);
            }
        }
        Ok(())
    }

    fn leads_to(
        &mut self,
        namespace: NamespaceIndex,
        path: &BytePath,
        expected: &Mount,
    ) -> Result<bool, Reason> {
        let found = self.open_path(namespace, path)?.map(|handle| walk::mount_id(&handle));
        let open = self.monitor.namespace(namespace)?;
        Ok(match found {
            Ok(Some(id)) => id == expected.id,
            Err(_) if expected.point == *path && open.root.is_some() => false,
            // With no id to compare, as before Linux 3.15, only the table is checked.
            _ => !open.watch.poll() || expected.point != *path && open.root.is_some(),
        })
    }

    pub(super) fn open_target(&mut self, mount: Index) -> Result<Target> {
        let path = BytePath::new(self.tree[mount].point.directory());
        let directory = self.open_path(self.tree.namespace(mount), &path)?;
        let target = Target { mount, directory: directory.context("cannot open its directory")? };
        self.open_mount(&target).map(|_| target)
    }

    /// A handle on the mount, if it is the one in the table.
    pub(super) fn open_mount(&mut self, target: &Target) -> Result<OwnedFd> {
        let handle = walk::entry(&target.directory, self.tree[target.mount].point.name());
        self.confirm_handle(target.mount, handle.context("cannot open it")?)
    }

    pub(super) fn confirm_handle(&mut self, mount: Index, handle: OwnedFd) -> Result<OwnedFd> {
        let (judged, namespace) = (self.tree.get(mount), self.tree.namespace(mount));
        let has_its_id = match walk::mount_id(&handle) {
            Some(id) => id == judged.id,
            None => !self.monitor.namespace(namespace)?.watch.poll(),
        };
        // The kernel reuses ids. Other filesystems may hang, or report a device that is not the table's.
        let has_its_device = || {
            !(judged.is_cgroup() || judged.is("tmpfs"))
                || fstat(&handle)
                    .is_ok_and(|stat| (major(stat.st_dev), minor(stat.st_dev)) == judged.device)
        };
        if has_its_id && has_its_device() {
            return Ok(handle);
        }
        self.monitor.distrust(namespace);
        Err(Reason::TableChanged.into())
    }

    /// A detach also removes the mounts inside, which no lookup can list. So after any change the
    /// table is read again.
    pub(super) fn confirm_subtree(&mut self, target: Index, deadline: Deadline) -> Result<()> {
        let watch = &mut self.monitor.namespace(self.tree.namespace(target))?.watch;
        if !watch.poll() {
            return Ok(());
        }
        let table = watch.read(deadline);
        watch.mark_changed();
        let now = Tree::new(&table.mounts);
        let is_same = now
            .resolve(&self.tree[target].point)
            .is_some_and(|mount| subtree(&now, mount) == subtree(&self.tree, target));
        ensure!(is_same && table.incomplete.is_none(), Reason::TableChanged);
        Ok(())
    }
}

fn subtree<'a>(tree: &Tree<'a>, mount: Index) -> HashSet<Identity<'a>> {
    tree.subtree(mount).into_iter().map(|mount| tree.get(mount).identity()).collect()
}
