//! The system calls that take one mount away.

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use super::Pass;
use super::confirm::Target;
use crate::model::mounts::safety::Purpose;
use crate::model::mounts::{Index, Removal};
use crate::os::deadline::Deadline;
use crate::os::walk;
use crate::plan::{Reason, Unmount};

impl Pass<'_, '_> {
    pub(super) fn unmount(&mut self, planned: &Unmount) -> Result<()> {
        let (removal, restrictions) = self.confirm_removal(planned)?;
        let target = self.open_target(removal.target())?;
        let _shield = self.shield.raise()?;
        self.keeping(&restrictions, |pass| pass.remove(planned, &target, &removal))
    }

    fn remove(&mut self, planned: &Unmount, target: &Target, removal: &Removal) -> Result<()> {
        // The kernel refuses a plain unmount if anything is mounted inside, so none can be lost.
        let Err(error) = self.umount(target, removal.all(), UnmountFlags::empty()) else {
            return Ok(());
        };
        match error.downcast_ref() {
            Some(&Errno::BUSY) => {}
            Some(&Errno::INVAL) if planned.namespace.is_some() => {
                // A layer that has gone meanwhile gives the same error.
                self.open_mount(target)?;
                self.notes.found_locked(planned.target());
                return Err(Reason::Locked.into());
            }
            _ => return Err(error.context("cannot unmount it")),
        }
        match self.monitor.active_kubelet().map(Reason::KubeletRuns) {
            None => self.detach(target, removal, planned.purpose),
            Some(refusal) if planned.purpose == Purpose::Leak && planned.has_mounts_inside() => {
                self.take_apart(target, removal, refusal)
            }
            Some(refusal) => Err(refusal.into()),
        }
    }

    /// What is mounted inside the target between the last look and the detach is lost with it.
    fn detach(&mut self, target: &Target, removal: &Removal, purpose: Purpose) -> Result<()> {
        self.confirm_subtree(target.mount, self.monitor.deadline)?;
        let has_mounts_inside = removal.subtree().len() > 1;
        if has_mounts_inside && purpose == Purpose::Leak {
            self.cut(target, MountPropagationFlags::PRIVATE)?;
        } else if has_mounts_inside {
            self.cut_layer(target)?;
        }
        // The deadline must not end the run between the cut and the detach.
        let detached = self.confirm_subtree(target.mount, Deadline::NEVER).and_then(|()| {
            self.open_mount(target)?;
            self.umount(target, removal.all(), UnmountFlags::DETACH).context("cannot detach it")
        });
        match detached {
            Ok(()) => self.notes.after_detaching(&self.tree[target.mount]),
            Err(_) => self.monitor.distrust(self.tree.namespace(target.mount)),
        }
        detached
    }

    /// A layer is made a slave, so that it still receives new mounts if the detach fails.
    fn cut_layer(&mut self, target: &Target) -> Result<()> {
        let (tree, layer) = (&self.tree, target.mount);
        let namespace = tree.namespace(layer);
        ensure!(self.monitor.has_time_to_read(namespace), Reason::OutOfTime);
        let gets_the_same_mounts = |other: &Index| {
            let (upper, lower) = (&tree[layer], &tree[*other]);
            upper.shared.is_some() && upper.shared == lower.shared
                || upper.master.is_some() && upper.master == lower.master
        };
        let mut twins = tree.downwards(layer).skip(1).take_while(gets_the_same_mounts).peekable();
        let has_twin = twins.peek().is_some();
        self.notes.before_cutting([layer].into_iter().chain(twins).map(|layer| tree.get(layer)));
        self.cut(target, MountPropagationFlags::DOWNSTREAM)?;
        // New kernels report the cut as a change, which may hide a volume that has just arrived.
        // That volume is not lost if it has reached the layer beneath too.
        if has_twin {
            self.monitor.namespace(namespace)?.watch.skip_own_change();
        }
        Ok(())
    }

    /// Unmounts a leaked tree from the inside out, with plain unmounts alone.
    fn take_apart(&mut self, target: &Target, removal: &Removal, if_busy: Reason) -> Result<()> {
        let namespace = self.tree.namespace(target.mount);
        self.confirm_subtree(target.mount, self.monitor.deadline)?;
        self.notes.before_taking_apart(&self.tree[target.mount]);
        self.cut(target, MountPropagationFlags::PRIVATE)?;
        self.empty(&removal.subtree()[1..])
            .and_then(|()| {
                self.confirm_paths_in_reach(target.mount)?;
                self.open_mount(target)?;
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
                .filter(|&mount| tree.is_visible(mount) && !tree.has_mounts_inside(mount));
            // Whole hierarchies go first. The others show the next run that this is a leak.
            let Some(next) = free.min_by_key(|&mount| *tree[mount].root != *b"/") else {
                ensure!(!inside.iter().any(|&mount| tree.contains(mount)), Reason::TableChanged);
                return Ok(());
            };
            let target = self.open_target(next)?;
            self.umount(&target, &[next], UnmountFlags::empty())?;
        }
    }

    /// Without this the unmounts of the mounts inside would propagate, to other namespaces too.
    fn cut(&mut self, target: &Target, propagation: MountPropagationFlags) -> Result<()> {
        let handle = self.open_mount(target)?;
        self.enter(self.tree.namespace(target.mount))?;
        mount_change(walk::path_of(&handle), propagation | MountPropagationFlags::REC)
            .context("cannot cut its propagation")
    }

    /// Calls umount2(2), which is expected to remove `mounts`.
    fn umount(&mut self, target: &Target, mounts: &[Index], flags: UnmountFlags) -> Result<()> {
        self.enter(self.tree.namespace(target.mount))?;
        let tree = &mut self.tree;
        let path =
            [walk::path_of(&target.directory).as_bytes(), b"/", tree[target.mount].point.name()]
                .concat();
        let mut namespaces: Vec<_> = mounts.iter().map(|&mount| tree.namespace(mount)).collect();
        namespaces.sort_unstable();
        namespaces.dedup();
        let call = || unmount(&path[..], flags | UnmountFlags::NOFOLLOW);
        self.monitor.with_own_change(&namespaces, call)?;
        tree.remove(mounts);
        Ok(())
    }
}
