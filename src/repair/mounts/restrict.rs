//! Keeping a service's path as restricted as it was: safety rule 5.

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount_remount};

use super::Pass;
use crate::facts;
use crate::model::mounts::safety::Restriction;
use crate::model::mounts::{Flags, Index, Mount};
use crate::os::walk;

impl Pass<'_, '_> {
    /// Runs `unmount`, and gives the layers that it uncovers their `restrictions`.
    pub(super) fn keeping(
        &mut self,
        restrictions: &[Restriction],
        unmount: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if restrictions.is_empty() {
            return unmount(self);
        }
        let note = |&(mount, flags): &Restriction| {
            let namespace = self.tables.names[self.tree.namespace(mount).position()]?;
            Some(facts::Restriction {
                namespace,
                mount: Mount { flags, ..self.tree[mount].clone() },
            })
        };
        self.notes.before_uncovering(restrictions.iter().filter_map(note).collect());
        let (mut outcome, mut settled) = (unmount(self), Vec::new());
        for &(mount, flags) in restrictions {
            // A layer that is still covered shows nothing.
            let restricted =
                if self.tree.is_visible(mount) { self.restrict(mount, flags) } else { Ok(()) };
            settled.extend(restricted.is_ok().then_some(self.tree[mount].id));
            outcome = outcome.and(restricted);
        }
        self.notes.after_restricting(|mount| settled.contains(&mount.id));
        outcome
    }

    pub(super) fn restrict_as_noted(&mut self, owed: &facts::Restriction) -> Result<()> {
        let mount = self.find(Some(owed.namespace), &owed.mount)?;
        self.restrict(mount, self.tree.flags(mount).restricted_like(owed.mount.flags))?;
        self.notes.after_restricting(|mount| mount.id == owed.mount.id);
        Ok(())
    }

    fn restrict(&mut self, mount: Index, flags: Flags) -> Result<()> {
        let namespace = self.tree.namespace(mount);
        let handle = self.open_path(namespace, &self.tree.get(mount).point)?;
        let handle =
            self.confirm_handle(mount, handle.context("cannot open the layer beneath")?)?;
        self.enter(namespace)?;
        let remount = || mount_remount(walk::path_of(&handle), for_remount(flags), "");
        self.monitor
            .with_own_change(&[namespace], remount)
            .context("cannot restrict the layer beneath")?;
        self.tree.set_flags(mount, flags);
        Ok(())
    }
}

/// A remount clears every flag that it does not name. With BIND it changes only this one mount.
fn for_remount(flags: Flags) -> MountFlags {
    let named = [
        (flags.read_only, MountFlags::RDONLY),
        (flags.nosuid, MountFlags::NOSUID),
        (flags.nodev, MountFlags::NODEV),
        (flags.noexec, MountFlags::NOEXEC),
        (flags.nosymfollow, MountFlags::NOSYMFOLLOW),
        (flags.noatime, MountFlags::NOATIME),
        (flags.nodiratime, MountFlags::NODIRATIME),
        (!flags.noatime && !flags.relatime, MountFlags::STRICTATIME),
    ];
    named
        .into_iter()
        .filter(|(is_set, _)| *is_set)
        .fold(MountFlags::BIND, |all, (_, flag)| all | flag)
}
