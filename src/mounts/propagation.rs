//! What an unmount takes with it.
//!
//! The parent's propagation decides (mount_namespaces(7)): the mount on the same directory goes
//! under every peer and slave of the parent, unless something stays mounted inside it. Kernels
//! before 4.11 spare more than this model does, never less.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::{Index, Tree};
use crate::path::BytePath;

#[derive(Clone, Default)]
pub(super) struct Peers {
    /// Mounts by a group that their parent receives from and a hash of the directory they are on.
    attached: BTreeSet<(u32, u32, Index)>,
    slave_groups: HashMap<u32, BTreeSet<u32>>,
}

impl Peers {
    fn new(tree: &Tree) -> Self {
        let mut slave_groups = HashMap::<_, BTreeSet<_>>::default();
        for mount in tree.indices() {
            if let (Some(master), Some(group)) = (tree[mount].master, tree[mount].shared) {
                slave_groups.entry(master).or_default().insert(group);
            }
        }
        let attached = tree.indices().flat_map(|mount| keys(tree, mount)).collect();
        Self { attached, slave_groups }
    }

    pub(super) fn record(&mut self, tree: &Tree, mount: Index) {
        self.attached.extend(keys(tree, mount));
    }

    pub(super) fn forget(&mut self, tree: &Tree, mount: Index) {
        for key in keys(tree, mount) {
            self.attached.remove(&key);
        }
    }

    /// `group` and every group that receives from it.
    fn receivers(&self, group: u32) -> BTreeSet<u32> {
        let mut reached = BTreeSet::from([group]);
        let mut waiting = vec![group];
        while let Some(group) = waiting.pop() {
            let slaves = self.slave_groups.get(&group).into_iter().flatten();
            waiting.extend(slaves.filter(|&&slave| reached.insert(slave)));
        }
        reached
    }
}

fn keys(tree: &Tree, mount: Index) -> impl Iterator<Item = (u32, u32, Index)> + use<> {
    let key = || {
        let parent = &tree[tree.parent(mount)?];
        Some((parent.shared.or(parent.master)?, hash(&tree.spot(mount)?), mount))
    };
    key().into_iter()
}

fn hash(spot: &BytePath) -> u32 {
    FixedState::default().hash_one(spot) as u32
}

impl Tree<'_> {
    /// The directory, in its parent's filesystem, that `mount` is on.
    pub fn spot(&self, mount: Index) -> Option<BytePath> {
        Some(self[self.parent(mount)?].locate(&self[mount].point))
    }

    /// The other mounts that the unmount of `target` propagates to, whether or not they can go.
    pub fn echoes(&self, target: Index) -> Vec<Index> {
        let group = self.parent(target).and_then(|parent| self[parent].shared);
        let (Some(group), Some(spot)) = (group, self.spot(target)) else {
            return Vec::new();
        };
        let peers = self.peers.get_or_init(|| Peers::new(self));
        let hash = hash(&spot);
        let on_spot = |group| (group, hash, Index::FIRST)..=(group, hash, Index::LAST);
        (peers.receivers(group).into_iter())
            .flat_map(|group| peers.attached.range(on_spot(group)))
            .map(|&(_, _, mount)| mount)
            .filter(|&mount| self.parent(mount) != self.parent(target))
            .filter(|&mount| self.spot(mount).as_ref() == Some(&spot))
            .collect()
    }

    /// Every mount that goes when `target` is made private, with all inside it, and detached.
    /// `target` comes first.
    pub fn casualties(&self, target: Index) -> Vec<Index> {
        let mut going = self.subtree(target);
        let mut echoes = self.echoes(target);
        if echoes.is_empty() {
            return going;
        }
        let mut is_going: HashSet<Index> = going.iter().copied().collect();
        echoes.retain(|echo| !is_going.contains(echo));
        // One echo can be all that is mounted inside another, so repeat until none is freed.
        loop {
            let before = echoes.len();
            echoes.retain(|&echo| {
                let mut inside = self.tops_inside(echo).flat_map(|top| self.downwards(top));
                let is_held = inside.any(|mount| !is_going.contains(&mount));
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
