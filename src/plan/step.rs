//! Every change that the guard can make to a node.

use std::fmt;

use crate::facts::{NamespaceName, Restriction, Scope};
use crate::model::mounts::Mount;
use crate::model::mounts::safety::Purpose;
use crate::model::path::BytePath;
use crate::model::words::{count, list};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Unmount(Unmount),
    /// Puts `layer`, whose propagation was cut, back into the peer group of `peer`.
    Rejoin {
        layer: Box<Mount>,
        peer: Box<Mount>,
    },
    /// Gives a mount in a service's namespace the restrictions that an interrupted collapse owes it.
    Restrict(Box<Restriction>),
    /// `cgroup` is named from the mount on `hierarchy`.
    CreateCgroup {
        hierarchy: BytePath,
        cgroup: BytePath,
    },
    RemoveCgroup {
        path: BytePath,
    },
    EnableControllers {
        path: BytePath,
        controllers: Vec<String>,
    },
    StartSlice {
        unit: String,
    },
    /// Starts an empty slice that asks systemd for the cpuset controller.
    KeepCpuset {
        unit: String,
    },
    /// `inode` is that of the file which was judged.
    SetAside {
        path: BytePath,
        inode: u64,
    },
    ClearScopes {
        scopes: Vec<Scope>,
    },
    RemountWritable {
        mount: Box<Mount>,
    },
    BindAlias {
        hierarchy: BytePath,
        alias: BytePath,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unmount {
    /// None for the guard's own mount namespace.
    pub namespace: Option<NamespaceName>,
    /// All the mounts that go in that namespace, the target first.
    pub mounts: Box<[Mount]>,
    pub purpose: Purpose,
}

impl Unmount {
    pub fn target(&self) -> &Mount {
        &self.mounts[0]
    }

    pub fn has_mounts_inside(&self) -> bool {
        self.mounts.iter().any(|mount| mount.parent_id == self.target().id)
    }

    /// How many of the mounts are on the target's own path.
    pub fn layers(&self) -> usize {
        self.mounts.iter().filter(|mount| mount.point == self.target().point).count()
    }
}

impl fmt::Display for Unmount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.mounts[..] {
            [only] => write!(out, "{}", only.point),
            all => write!(out, "{} ({} mounts)", self.target().point, all.len()),
        }
    }
}

impl Step {
    pub fn op(&self) -> &'static str {
        match self {
            Self::Unmount(Unmount { namespace: None, .. }) => "unmount",
            Self::Unmount(_) => "unmount-in-namespace",
            Self::Rejoin { .. } => "rejoin-peers",
            Self::Restrict(_) => "restrict",
            Self::CreateCgroup { .. } => "mkdir",
            Self::RemoveCgroup { .. } => "rmdir",
            Self::EnableControllers { .. } => "enable-controllers",
            Self::StartSlice { .. } => "start-slice",
            Self::KeepCpuset { .. } => "keep-cpuset",
            Self::SetAside { .. } => "rename",
            Self::ClearScopes { .. } => "clear-scopes",
            Self::RemountWritable { .. } => "remount",
            Self::BindAlias { .. } => "bind",
        }
    }

    pub fn path(&self) -> Option<BytePath> {
        match self {
            Self::Unmount(unmount) => Some(unmount.target().point.clone()),
            Self::Rejoin { layer: mount, .. } | Self::RemountWritable { mount } => {
                Some(mount.point.clone())
            }
            Self::Restrict(owed) => Some(owed.mount.point.clone()),
            Self::CreateCgroup { hierarchy, cgroup } => Some(hierarchy.join(&**cgroup)),
            Self::RemoveCgroup { path }
            | Self::EnableControllers { path, .. }
            | Self::SetAside { path, .. }
            | Self::BindAlias { alias: path, .. } => Some(path.clone()),
            Self::StartSlice { .. } | Self::KeepCpuset { .. } | Self::ClearScopes { .. } => None,
        }
    }

    pub fn units(&self) -> Vec<&str> {
        match self {
            Self::StartSlice { unit } | Self::KeepCpuset { unit } => vec![unit],
            Self::ClearScopes { scopes } => scopes.iter().map(|scope| &*scope.unit).collect(),
            _ => Vec::new(),
        }
    }

    pub fn controllers(&self) -> &[String] {
        if let Self::EnableControllers { controllers, .. } = self { controllers } else { &[] }
    }

    /// The mounts that the step removes from the guard's own namespace.
    pub fn own_mount_ids(&self) -> Vec<u32> {
        match self {
            Self::Unmount(Unmount { namespace: None, mounts, .. }) => {
                mounts.iter().map(|mount| mount.id).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The mount namespace that the step is taken in, unless that is the guard's own.
    pub fn namespace(&self) -> Option<NamespaceName> {
        match self {
            Self::Unmount(unmount) => unmount.namespace,
            Self::Restrict(owed) => Some(owed.namespace),
            _ => None,
        }
    }

    /// Whether the step can affect other mount namespaces.
    pub fn changes_propagated_mounts(&self) -> bool {
        matches!(self, Self::Unmount(_) | Self::Rejoin { .. } | Self::Restrict(_))
    }

    /// The step, if it unmounts a layer of a stack.
    pub fn duplicate(&self) -> Option<&Unmount> {
        match self {
            Self::Unmount(unmount) if unmount.purpose != Purpose::Leak => Some(unmount),
            _ => None,
        }
    }
}

/// No other file has the inode, so none that was set aside before has this name.
pub fn name_aside(path: &BytePath, inode: u64) -> String {
    format!("{}.refused-{inode}", BytePath::new(path.name()))
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmount(unmount) => write!(out, "unmount {unmount}"),
            Self::Rejoin { layer, .. } => {
                write!(out, "make {} shared with its peers again", layer.point)
            }
            Self::Restrict(owed) => {
                write!(out, "restrict {} again in {}", owed.mount.point, owed.namespace)
            }
            Self::CreateCgroup { hierarchy, cgroup } => {
                write!(out, "create {}", hierarchy.join(&**cgroup))
            }
            Self::RemoveCgroup { path } => write!(out, "remove {path}"),
            Self::EnableControllers { path, controllers } => {
                write!(out, "enable {} for the children of {path}", list(controllers))
            }
            Self::StartSlice { unit } => write!(out, "start {unit}"),
            Self::KeepCpuset { unit } => {
                write!(out, "start {unit}, an empty slice that keeps cpuset on")
            }
            Self::SetAside { path, inode } => {
                write!(out, "rename {path} to {}", name_aside(path, *inode))
            }
            Self::ClearScopes { scopes } => write!(out, "clear {}", count(scopes.len(), "scope")),
            Self::RemountWritable { mount } => write!(out, "remount {} read-write", mount.point),
            Self::BindAlias { hierarchy, alias } => write!(out, "bind {hierarchy} on {alias}"),
        }
    }
}
