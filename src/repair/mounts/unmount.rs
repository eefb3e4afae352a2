//! The system calls that take one mount away.

use std::io;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use super::Pass;
use super::confirm::Target;
use super::monitor::Monitor;
use crate::model::mounts::safety::Purpose;
use crate::model::mounts::{Index, NamespaceIndex, Removal};
use crate::os::namespace;
use crate::plan::{Reason, Unmount};
use crate::repair::walk;

impl Pass<'_, '_> {
    pub(super) fn unmount(&mut self, planned: &Unmount) -> Result<()> {
        let removal = self.confirm_removal(planned)?;
        let target = self.open_target(removal.target())?;
        // The kernel refuses a plain unmount if anything is mounted inside, so none can be lost.
        match self.umount(&target, removal.all(), UnmountFlags::empty()) {
            Err(error) if error.downcast_ref() == Some(&Errno::BUSY) => {}
            Err(error)
                if error.downcast_ref() == Some(&Errno::INVAL) && planned.namespace.is_some() =>
            {
                // A layer that has gone meanwhile gives the same error.
                self.open_mount(&target)?;
                self.notes.found_locked(planned.target());
                return Err(Reason::Locked.into());
            }
            outcome => return outcome.context("cannot unmount it"),
        }
        match self.monitor.active_kubelet().map(Reason::KubeletRuns) {
            None => self.detach(&target, &removal, planned.purpose),
            Some(refusal) if planned.purpose == Purpose::Leak && planned.has_mounts_inside() => {
                self.take_apart(&target, &removal, refusal)
            }
            Some(refusal) => Err(refusal.into()),
        }
    }

    /// What is mounted inside the target between the last look and the detach is lost with it.
    fn detach(&mut self, target: &Target, removal: &Removal, purpose: Purpose) -> Result<()> {
        self.confirm_subtree(target.mount)?;
        let has_mounts_inside = removal.subtree().len() > 1;
        if has_mounts_inside && purpose == Purpose::Leak {
            self.cut(target, MountPropagationFlags::PRIVATE)?;
        } else if has_mounts_inside {
            self.notes.before_cutting(&self.tree[target.mount]);
            // A layer is a live path. Should it stay after all, as a slave it still gets new mounts.
            self.cut(target, MountPropagationFlags::DOWNSTREAM)?;
        }
        let detached = self.confirm_subtree(target.mount).and_then(|()| {
            self.open_mount(target)?;
            self.umount(target, removal.all(), UnmountFlags::DETACH).context("cannot detach it")
        });
        match detached {
            Ok(()) => self.notes.after_detaching(&self.tree[target.mount]),
            Err(_) => self.monitor.distrust(self.tree.namespace(target.mount)),
        }
        detached
    }

    /// Unmounts a leaked tree from the inside out, with plain unmounts alone.
    fn take_apart(&mut self, target: &Target, removal: &Removal, if_busy: Reason) -> Result<()> {
        let namespace = self.tree.namespace(target.mount);
        self.confirm_subtree(target.mount)?;
        self.notes.before_taking_apart(&self.tree[target.mount]);
        self.cut(target, MountPropagationFlags::PRIVATE)?;
        self.empty(&removal.subtree()[1..])
            .and_then(|()| {
                self.confirm_paths_in_reach(target.mount)?;
                let rest = [&[target.mount], removal.propagated()].concat();
                self.umount(target, &rest, UnmountFlags::empty())
            })
            .map(|()| self.notes.after_taking_apart())
            .map_err(|error| {
                self.monitor.distrust(namespace);
                match error.downcast_ref() {
                    Some(&Errno::BUSY) => if_busy.into(),
                    _ => error.context("cannot unmount it"),
                }
            })
    }

    fn empty(&mut self, inside: &[Index]) -> Result<()> {
        loop {
            let tree = &self.tree;
            let free = inside
                .iter()
                .copied()
                .filter(|&it| tree.is_visible(it) && !tree.has_mounts_inside(it));
            // Whole hierarchies go first. The others show the next run that this is a leak.
            let Some(next) = free.min_by_key(|&it| *tree[it].root != *b"/") else {
                ensure!(!inside.iter().any(|&it| tree.contains(it)), Reason::TableChanged);
                return Ok(());
            };
            let target = self.open_target(next)?;
            self.umount(&target, &[next], UnmountFlags::empty())?;
        }
    }

    /// Without this the unmounts of the mounts inside would propagate, to other namespaces too.
    fn cut(&mut self, target: &Target, propagation: MountPropagationFlags) -> Result<()> {
        let handle = self.open_mount(target)?;
        let change =
            || mount_change(walk::path_of(&handle), propagation | MountPropagationFlags::REC);
        call_in(self.monitor, self.tree.namespace(target.mount), change)
            .context("cannot cut its propagation")
    }

    /// Calls umount2(2), which is expected to remove `mounts`.
    fn umount(&mut self, target: &Target, mounts: &[Index], flags: UnmountFlags) -> Result<()> {
        let tree = &mut self.tree;
        let path =
            [walk::path_of(&target.directory).as_bytes(), b"/", tree[target.mount].point.name()]
                .concat();
        let mut namespaces: Vec<_> = mounts.iter().map(|&it| tree.namespace(it)).collect();
        namespaces.sort_unstable();
        namespaces.dedup();
        self.monitor.with_own_change(&namespaces, |monitor| {
            call_in(monitor, tree.namespace(target.mount), || {
                unmount(&path[..], flags | UnmountFlags::NOFOLLOW)
            })
        })?;
        tree.remove(mounts);
        Ok(())
    }
}

/// The kernel changes only the mounts of the caller's namespace.
fn call_in(
    monitor: &mut Monitor,
    namespace: NamespaceIndex,
    call: impl FnOnce() -> rustix::io::Result<()> + Send,
) -> Result<()> {
    if namespace == NamespaceIndex::OWN {
        return Ok(call()?);
    }
    let handle =
        monitor.namespace(namespace)?.handle.as_ref().ok_or(io::ErrorKind::PermissionDenied.into());
    let entered = handle.and_then(|it| namespace::run_in(it, || Ok(call())));
    Ok(entered.context("cannot enter its mount namespace")??)
}
