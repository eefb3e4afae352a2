//! A set of mounts, as bits.

use super::Index;

#[derive(Default)]
pub struct MountSet(Vec<u64>);

impl MountSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, mount: Index) -> bool {
        let (is_new, position) = (!self.contains(mount), mount.position());
        if self.0.len() <= position / 64 {
            self.0.resize(position / 64 + 1, 0);
        }
        self.0[position / 64] |= 1 << (position % 64);
        is_new
    }

    pub fn contains(&self, mount: Index) -> bool {
        self.0
            .get(mount.position() / 64)
            .is_some_and(|bits| bits >> (mount.position() % 64) & 1 == 1)
    }
}

impl FromIterator<Index> for MountSet {
    fn from_iter<I: IntoIterator<Item = Index>>(mounts: I) -> Self {
        let mut set = Self::default();
        for mount in mounts {
            set.insert(mount);
        }
        set
    }
}
