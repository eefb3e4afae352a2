//! One change to a node.

use std::fmt;
use std::sync::Arc;

use super::Change;
use crate::facts::{NamespaceName, Restriction};
use crate::model::mounts::Mount;
use crate::model::mounts::safety::Purpose;
use crate::model::path::BytePath;

/// The first three reach other mount namespaces, so `repair/mounts/` judges them together.
#[derive(Clone, Debug)]
pub enum Step {
    Unmount(Unmount),
    /// Puts `layer`, whose propagation was cut, back into the peer group of `peer`.
    Rejoin {
        layer: Box<Mount>,
        peer: Box<Mount>,
    },
    /// Gives a mount in a service's namespace the flags that an interrupted collapse failed to set.
    Restrict(Box<Restriction>),
    Other(Arc<Change>),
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
            Self::Other(change) => change.op,
        }
    }

    pub fn path(&self) -> Option<BytePath> {
        match self {
            Self::Unmount(unmount) => Some(unmount.target().point.clone()),
            Self::Rejoin { layer, .. } => Some(layer.point.clone()),
            Self::Restrict(owed) => Some(owed.mount.point.clone()),
            Self::Other(change) => change.path.clone(),
        }
    }

    pub fn units(&self) -> &[String] {
        if let Self::Other(change) = self { &change.units } else { &[] }
    }

    pub fn controllers(&self) -> &[String] {
        if let Self::Other(change) = self { &change.controllers } else { &[] }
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
        !matches!(self, Self::Other(_))
    }

    /// The step, if it unmounts a layer of a stack.
    pub fn duplicate(&self) -> Option<&Unmount> {
        match self {
            Self::Unmount(unmount) if unmount.purpose != Purpose::Leak => Some(unmount),
            _ => None,
        }
    }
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
            Self::Other(change) => out.write_str(&change.words),
        }
    }
}
