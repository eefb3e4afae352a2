//! Putting a layer whose propagation was cut back into its peer group.

use anyhow::{Context, Result, ensure};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, MoveMountFlags, mount_change, move_mount};

use super::Pass;
use crate::model::mounts::{Mount, NamespaceIndex};
use crate::os::walk;
use crate::plan::Reason;

const SET_GROUP: MoveMountFlags = MoveMountFlags::MOVE_MOUNT_SET_GROUP;

impl Pass<'_, '_> {
    pub(super) fn rejoin(&mut self, layer: &Mount, peer: &Mount) -> Result<()> {
        // A kernel that knows the flag gets as far as the empty paths.
        ensure!(
            move_mount(CWD, "", CWD, "", SET_GROUP) == Err(Errno::NOENT),
            Reason::from("that takes CAP_SYS_ADMIN and Linux 5.15; drain the node and reboot it")
        );
        if let Some(kubelet) = self.monitor.active_kubelet() {
            return Err(Reason::KubeletRuns(kubelet).into());
        }
        let mut open = |planned: &Mount| {
            let mount = self.find(None, planned)?;
            ensure!(self.tree[mount].shared == planned.shared, Reason::TableChanged);
            let handle = self.open_path(NamespaceIndex::OWN, &planned.point)?;
            self.confirm_handle(mount, handle.context("cannot open it")?)
        };
        let (layer_handle, peer_handle) = (open(layer)?, open(peer)?);
        self.enter(NamespaceIndex::OWN)?;
        let _shield = self.shield.raise()?;
        self.notes.before_cutting([layer]);
        self.monitor.distrust(NamespaceIndex::OWN);
        // Only a private mount can be given a group.
        mount_change(walk::path_of(&layer_handle), MountPropagationFlags::PRIVATE)
            .context("cannot make it private")?;
        let by_handle =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&peer_handle, "", &layer_handle, "", SET_GROUP | by_handle)
            .context("cannot set its peer group")
    }
}
