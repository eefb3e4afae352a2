//! Reading what earlier builds stored in snapshots of format 1. No other code knows those fields.

use std::sync::Arc;

use serde::Deserialize;

use super::{Caller, Fact, Namespace, NamespaceName, Node};
use crate::model::mounts::{Flags, Mount, MountTable};
use crate::model::path::BytePath;

/// The fields of a stored node that `Node` no longer has.
#[derive(Deserialize)]
pub struct FormerFields {
    live: Option<FormerLive>,
}

#[derive(Deserialize)]
struct FormerLive {
    role: Option<Role>,
    /// Stored in place of the other namespaces' tables: their own mounts on the host's stacks.
    foreign_mounts: Option<Result<Vec<ForeignMount>, String>>,
    /// Paths on which a collapse was interrupted, and may have left the top layer a slave.
    #[serde(default)]
    unfinished_stacks: Vec<BytePath>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    Manual,
    PreStart,
    Periodic,
}

impl FormerFields {
    pub fn move_into(self, node: &mut Node) {
        let (Some(former), Some(live)) = (self.live, &mut node.live) else { return };
        match former.role {
            Some(Role::PreStart) => live.run.caller = Caller::Hook,
            Some(Role::Periodic) => live.run.caller = Caller::Timer,
            Some(Role::Manual) | None => {}
        }
        if let Some(foreign) = former.foreign_mounts {
            let as_namespaces =
                |mounts: Vec<_>| mounts.into_iter().map(ForeignMount::into_namespace).collect();
            live.namespaces = foreign.map(as_namespaces).into();
        }
        for path in former.unfinished_stacks {
            let top = node.table.mounts.iter().rfind(|mount| mount.point == path);
            live.unfinished.cut.extend(top.filter(|top| top.shared.is_none()).cloned());
            live.unfinished.stacks.push(path);
        }
        // Without the kubelet's flags, the first build did not look for real-time processes.
        if live.launch.is_none() && node.settings.known().is_none() {
            live.cgroups.realtime_processes = Fact::NotRead;
        }
    }
}

#[derive(Deserialize)]
struct ForeignMount {
    pid: u32,
    point: BytePath,
    on_device: (u32, u32),
    on_directory: BytePath,
    parent_shared: Option<u32>,
    parent_master: Option<u32>,
}

impl ForeignMount {
    /// A table of two lines: its parent, and on that a filesystem like no other.
    fn into_namespace(self) -> Namespace {
        let parent = Mount {
            id: 1,
            parent_id: 0,
            device: self.on_device,
            root: self.on_directory,
            point: self.point,
            filesystem: Arc::default(),
            flags: Flags::default(),
            shared: self.parent_shared,
            master: self.parent_master,
            propagate_from: None,
            deleted: false,
            fields: 6,
        };
        let own = Mount {
            id: 2,
            parent_id: 1,
            device: (0, 0),
            shared: None,
            master: None,
            ..parent.clone()
        };
        Namespace {
            name: NamespaceName { inode: None, pid: Some(self.pid) },
            table: MountTable { mounts: vec![parent, own], ..MountTable::default() },
            pod: None,
        }
    }
}
