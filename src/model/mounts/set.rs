//! A set of a tree's mounts.

use fixedbitset::FixedBitSet;

use super::Index;

#[derive(Default)]
pub struct MountSet(FixedBitSet);

impl MountSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, mount: Index) -> bool {
        self.0.grow(mount.position() + 1);
        !self.0.put(mount.position())
    }

    pub fn contains(&self, mount: Index) -> bool {
        self.0.contains(mount.position())
    }
}

impl FromIterator<Index> for MountSet {
    fn from_iter<I: IntoIterator<Item = Index>>(mounts: I) -> Self {
        Self(mounts.into_iter().map(Index::position).collect())
    }
}
