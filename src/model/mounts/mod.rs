//! Mount tables, and what an unmount would do to them.
//!
//! The mounts on one mount point form a *pile*. Each is a *layer*, and only the top one is seen.
//! A pile in which the same directory is mounted again and again is a *stack*.

mod parse;
mod propagation;
pub mod safety;
pub mod saved;
mod set;
mod stacks;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::parse::TableBuilder;
pub use self::propagation::Removal;
pub use self::set::MountSet;
pub use self::stacks::{Source, Stack};
pub use self::tree::{Index, NamespaceIndex, Tree};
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
    /// Peer groups: its own, and the one that it is a slave of.
    pub shared: Option<u32>,
    pub master: Option<u32>,
    /// Where `master` has no member in this table, the nearest group above it that has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub propagate_from: Option<u32>,
    /// The kernel marks `root` as deleted.
    pub deleted: bool,
    /// How many fields the kubelet finds on this mount's line of /proc/mounts.
    pub fields: u8,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filesystem {
    pub kind: String,
    /// For cgroup v1: controllers, and `name=NAME` for a named hierarchy.
    pub subsystems: Vec<String>,
    /// An ordinary user has mounted it, as fusermount allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_users_fuse: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub read_only: bool,
    pub nosuid: bool,
    pub nodev: bool,
    pub noexec: bool,
    pub nosymfollow: bool,
    pub noatime: bool,
    pub nodiratime: bool,
    pub relatime: bool,
    pub idmapped: bool,
    pub unbindable: bool,
    /// The mount has a flag that is newer than this list.
    pub has_unknown: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MountTable {
    pub mounts: Vec<Mount>,
    /// Why lines may be missing. Nothing is unmounted from such a table.
    pub incomplete: Option<String>,
    /// The table was saved from /proc/mounts or mount(8), so its roots and its parents are guesses.
    #[serde(skip)]
    pub is_flat: bool,
    /// Whoever pasted it marked lines as left out.
    #[serde(skip)]
    pub has_omissions: bool,
}

pub type Identity<'a> = (u32, &'a BytePath, Source<'a>, bool);

impl Flags {
    /// These flags, with every restriction of `other` added.
    pub fn restricted_like(self, other: Self) -> Self {
        Self {
            read_only: self.read_only || other.read_only,
            nosuid: self.nosuid || other.nosuid,
            nodev: self.nodev || other.nodev,
            noexec: self.noexec || other.noexec,
            nosymfollow: self.nosymfollow || other.nosymfollow,
            ..self
        }
    }
}

impl MountTable {
    pub fn unreadable(why: String) -> Self {
        Self { incomplete: Some(why), ..Self::default() }
    }
}

impl Mount {
    pub fn is(&self, kind: &str) -> bool {
        self.filesystem.kind == kind
    }

    pub fn is_cgroup(&self) -> bool {
        self.is("cgroup") || self.is("cgroup2")
    }

    pub fn pins_a_mount_namespace(&self) -> bool {
        self.root.starts_with(b"mnt:[")
    }

    pub fn is_in_memory(&self) -> bool {
        self.is("tmpfs") || self.is("hugetlbfs")
    }

    pub fn is_nfs(&self) -> bool {
        self.is("nfs") || self.is("nfs4")
    }

    /// Whether both show the same directory of the same filesystem.
    pub fn shows_same(&self, other: &Self) -> bool {
        (self.device, &self.root, self.deleted) == (other.device, &other.root, other.deleted)
    }

    /// What two readings of one mount agree on. The id alone is not enough: the kernel reuses it.
    pub fn identity(&self) -> Identity<'_> {
        (self.id, &self.point, self.source(), self.deleted)
    }

    pub fn source(&self) -> Source<'_> {
        (self.device, &self.root)
    }

    /// Where `path`, which lies in this mount, is in the mount's filesystem.
    pub fn locate(&self, path: &BytePath) -> BytePath {
        self.root.join(path.below(&self.point).unwrap_or_default())
    }
}
