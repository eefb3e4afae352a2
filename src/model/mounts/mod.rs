//! The mount table, and what an unmount would do to it.

mod fields;
mod lengths;
mod lines;
mod parents;
mod parse;
mod propagation;
pub mod saved;
mod set;
mod stacks;
mod tree;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::lines::Lines;
pub use self::parse::TableBuilder;
pub use self::set::MountSet;
pub use self::stacks::{Source, Stack};
pub use self::tree::{Index, Tree};
use crate::model::path::BytePath;

/// One line of mountinfo. Sources and options can hold secrets, so they are not kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub id: u32,
    pub parent_id: u32,
    pub device: (u32, u32),
    /// The directory of the filesystem that this mount shows.
    pub root: BytePath,
    pub point: BytePath,
    pub filesystem: Arc<Filesystem>,
    pub flags: Flags,
    /// Peer groups: its own, and the nearest one in this table that it is a slave of.
    pub shared: Option<u32>,
    pub master: Option<u32>,
    /// The kernel marks `root` as deleted.
    pub deleted: bool,
    /// How many fields the kubelet finds on this mount's line of /proc/mounts.
    pub fields: u8,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Filesystem {
    pub kind: String,
    /// For cgroup v1: controllers, and `name=NAME` for a named hierarchy.
    pub subsystems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flags {
    pub read_only: bool,
    pub nosuid: bool,
    pub nodev: bool,
    pub noexec: bool,
    pub idmapped: bool,
    pub unbindable: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MountTable {
    pub mounts: Vec<Mount>,
    /// Why lines may be missing. Nothing is unmounted from such a table.
    pub incomplete: Option<String>,
}

impl MountTable {
    pub fn get(&self, mount: Index) -> &Mount {
        &self.mounts[mount.position()]
    }
}

impl Mount {
    pub fn is(&self, kind: &str) -> bool {
        self.filesystem.kind == kind
    }

    pub fn is_cgroup(&self) -> bool {
        self.is("cgroup") || self.is("cgroup2")
    }

    /// Whether both show the same directory of the same filesystem.
    pub fn shows_same(&self, other: &Self) -> bool {
        (self.device, &self.root, self.deleted) == (other.device, &other.root, other.deleted)
    }

    /// Whether two readings are of one mount. An id alone is not enough: the kernel reuses it.
    pub fn is_same_mount(&self, other: &Self) -> bool {
        self.id == other.id && self.point == other.point && self.shows_same(other)
    }

    /// Where `path`, which lies in this mount, is in the mount's filesystem.
    pub fn locate(&self, path: &BytePath) -> BytePath {
        self.root.join(path.below(&self.point).unwrap_or_default())
    }
}

/// Each mount's id and position, sorted.
fn by_id(mounts: &[Mount]) -> Vec<(u32, u32)> {
    let mut by_id: Vec<_> = mounts.iter().map(|mount| mount.id).zip(0..).collect();
    by_id.sort_unstable();
    by_id
}
