//! What an unmount takes with it.
//!
//! The parent's propagation decides (mount_namespaces(7)): the mount on the same directory goes
//! under every peer and slave of the parent, unless something stays mounted inside it. Kernels
//! before 4.11 spare more than this model does, never less.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::{Index, Mount, MountSet, Tree};

/// A peer group that a mount's parent receives from, and a hash of the directory that it is on.
type Key = (u32, u32);

pub(super) struct Peers {
    groups: HashMap<u32, Group>,
    /// Sorted. Only groups that can propagate are here, and entries are never taken out.
    attached: Vec<(Key, Index)>,
    /// Mounts that have slid onto another parent since.
    moved: HashMap<Key, Vec<Index>>,
}

#[derive(Default)]
struct Group {
    first_parent: Option<Index>,
    /// Mounts are on two of its members or slaves, or it is linked to another group.
    can_propagate: bool,
    slave_groups: Vec<u32>,
}

impl Peers {
    fn new(tree: &Tree) -> Self {
        let mut groups = HashMap::<u32, Group>::default();
        for mount in tree.indices() {
            if let (Some(master), Some(slave)) = (tree[mount].master, tree[mount].shared) {
                groups.entry(slave).or_default().can_propagate = true;
                let master = groups.entry(master).or_default();
                master.can_propagate = true;
                master.slave_groups.push(slave);
            }
            if let Some(parent) = tree.parent(mount)
                && let Some(group) = received_group(&tree[parent])
            {
                let group = groups.entry(group).or_default();
                group.can_propagate |= *group.first_parent.get_or_insert(parent) != parent;
            }
        }
        groups.retain(|_, group| group.can_propagate);
        let mut peers = Self { groups, attached: Vec::new(), moved: HashMap::default() };
        if peers.groups.is_empty() {
            return peers;
        }
        let mut spot = Vec::new();
        let entry = |mount| Some((peers.key(tree, mount, &mut spot)?, mount));
        let mut attached: Vec<_> = tree.indices().filter_map(entry).collect();
        attached.sort_unstable();
        peers.attached = attached;
        peers
    }

    /// Leaves the mount's directory in `spot`. A mount that nothing can propagate to has no key.
    fn key(&self, tree: &Tree, mount: Index, spot: &mut Vec<u8>) -> Option<Key> {
        let group =
            received_group(&tree[tree.parent(mount)?]).filter(|it| self.groups.contains_key(it))?;
        spot.clear();
        tree.spot(mount).iter().for_each(|piece| spot.extend_from_slice(piece));
        Some((group, FixedState::default().hash_one(&*spot) as u32))
    }

    pub(super) fn note_move(&mut self, tree: &Tree, mount: Index) {
        if let Some(key) = self.key(tree, mount, &mut Vec::new()) {
            self.moved.entry(key).or_default().push(mount);
        }
    }

    fn receivers(&self, group: u32) -> Vec<u32> {
        let (mut reached, mut seen) = (vec![group], foldhash::HashSet::default());
        let mut next = 0;
        while let Some(current) = reached.get(next) {
            let slaves = self.groups.get(current).into_iter().flat_map(|it| &it.slave_groups);
            reached.extend(slaves.filter(|&&slave| slave != group && seen.insert(slave)));
            next += 1;
        }
        reached
    }

    /// Every mount that has had `key`.
    fn candidates(&self, key: Key) -> impl Iterator<Item = Index> {
        let from_first = &self.attached[self.attached.partition_point(|entry| entry.0 < key)..];
        let attached =
            from_first.iter().take_while(move |entry| entry.0 == key).map(|entry| entry.1);
        attached.chain(self.moved.get(&key).into_iter().flatten().copied())
    }
}

/// A slave that is shared as well receives through its own group, a slave of its master's.
fn received_group(parent: &Mount) -> Option<u32> {
    parent.shared.or(parent.master)
}

impl Tree<'_> {
    /// The directory, in its parent's filesystem, that `mount` is on, in two pieces. The top
    /// directory is empty.
    fn spot(&self, mount: Index) -> [&[u8]; 2] {
        self.parent(mount).map(|parent| &self[parent]).map_or([b"", b""], |parent| {
            [
                parent.root.strip_suffix(b"/").unwrap_or(&parent.root),
                self[mount].point.below(&parent.point).unwrap_or_default(),
            ]
        })
    }

    fn is_on(&self, mount: Index, spot: &[u8]) -> bool {
        let [head, tail] = self.spot(mount);
        // glibc's memcmp is very slow on the dangling pointer of an empty vector.
        spot.len() == head.len() + tail.len()
            && (spot.is_empty() || spot.starts_with(head) && spot.ends_with(tail))
    }

    /// The peer group `group`, and every group that receives from it.
    pub fn receivers(&self, group: u32) -> Vec<u32> {
        self.peers.get_or_init(|| Peers::new(self)).receivers(group)
    }

    /// The other mounts that the unmount of `target` propagates to, whether or not they can go.
    fn echoes(&self, target: Index) -> Vec<Index> {
        let mut echoes = Vec::new();
        if self.parent(target).is_none_or(|parent| self[parent].shared.is_none()) {
            return echoes;
        }
        let peers = self.peers.get_or_init(|| Peers::new(self));
        let mut spot = Vec::new();
        let Some((source, hash)) = peers.key(self, target, &mut spot) else { return echoes };
        let mut seen = MountSet::default();
        for group in peers.receivers(source) {
            echoes.extend(peers.candidates((group, hash)).filter(|&mount| {
                let parent = self.parent(mount).filter(|&it| Some(it) != self.parent(target));
                self.contains(mount)
                    && parent.is_some_and(|parent| received_group(&self[parent]) == Some(group))
                    && self.is_on(mount, &spot)
                    && (peers.moved.is_empty() || seen.insert(mount))
            }));
        }
        echoes
    }

    /// Every mount that goes when `target` is made private, with all inside it, and detached:
    /// its subtree, and then what goes by propagation.
    pub fn casualties(&self, target: Index) -> Vec<Index> {
        let mut going = self.subtree(target);
        let mut echoes = self.echoes(target);
        if echoes.is_empty() {
            return going;
        }
        let mut is_going: MountSet = going.iter().copied().collect();
        echoes.retain(|&echo| !is_going.contains(echo));
        // One echo can be all that is mounted inside another, so repeat until none is freed.
        loop {
            let before = echoes.len();
            echoes.retain(|&echo| {
                let mut inside = self.tops_inside(echo).flat_map(|top| self.downwards(top));
                let is_held = inside.any(|mount| !is_going.contains(mount));
                if !is_held {
                    is_going.insert(echo);
                    going.push(echo);
                }
                is_held
            });
            if echoes.len() == before {
                return going;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::mounts::saved;

    /// In a large table some spots share a hash, and only this tells them apart.
    #[test]
    fn a_mount_is_on_its_own_spot_alone() {
        let table = "1 0 8:1 /ab /m rw - ext4 d rw\n2 1 0:5 / /m/cd rw - tmpfs t rw\n";
        let mounts = saved::read(table.as_bytes()).unwrap().mounts;
        let is_on = |spot: &str| Tree::new(&mounts).is_on(Index::at(1), spot.as_bytes());
        assert!(is_on("/ab/cd"));
        for other in ["", "/ab", "/cd", "/xx/cd", "/ab/xx", "/ab/x/cd"] {
            assert!(!is_on(other), "{other}");
        }
    }
}
