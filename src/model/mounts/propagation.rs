//! What an unmount takes with it: a model of the kernel's `propagate_umount` in fs/pnode.c.
//!
//! The parent's propagation decides (mount_namespaces(7)): the mount on the same directory goes
//! under every peer and slave of the parent, unless something stays mounted inside it. Kernels
//! before 4.11 spare more than this model does, never less.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{Index, Mount, MountSet, NamespaceIndex, Tree};
use crate::model::path::BytePath;

/// All that one unmount removes, in every namespace.
pub struct Removal {
    mounts: Vec<Index>,
    subtree_length: usize,
}

impl Removal {
    pub fn target(&self) -> Index {
        self.mounts[0]
    }

    pub fn all(&self) -> &[Index] {
        &self.mounts
    }

    /// The target, and the mounts inside it.
    pub fn subtree(&self) -> &[Index] {
        &self.mounts[..self.subtree_length]
    }

    /// What goes by propagation.
    pub fn propagated(&self) -> &[Index] {
        &self.mounts[self.subtree_length..]
    }
}

/// The peer groups of all namespaces.
#[derive(Default)]
pub(super) struct Groups {
    /// Each group's members and slaves, those that have been taken away included.
    mounts: HashMap<u32, Vec<Index>>,
    slave_groups: HashMap<u32, BTreeSet<u32>>,
    /// Masters with no member in any table, by device. They may be slaves of any group there.
    unseen_masters: HashMap<(u32, u32), BTreeSet<u32>>,
    /// Mounts by the group that their parent receives from, and the directory that they are on.
    attached: HashMap<(u32, BytePath), BTreeSet<Index>>,
}

impl Groups {
    fn new(tree: &Tree) -> Self {
        let mut groups = Self::default();
        let all = || tree.namespaces().flat_map(|it| tree.indices_in(it));
        for mount in all() {
            let Mount { shared, master, propagate_from, .. } = tree[mount];
            for group in shared.into_iter().chain(master) {
                groups.mounts.entry(group).or_default().push(mount);
            }
            for (upper, lower) in
                [master.zip(shared), propagate_from.zip(master)].into_iter().flatten()
            {
                groups.slave_groups.entry(upper).or_default().insert(lower);
            }
        }
        for (&group, mounts) in &groups.mounts {
            // For a slave in the guard's own table, the kernel names any group there above it.
            if mounts.iter().all(|&it| tree[it].shared != Some(group) && !tree.is_own(it)) {
                groups.unseen_masters.entry(tree[mounts[0]].device).or_default().insert(group);
            }
        }
        all().for_each(|mount| groups.attach(tree, mount));
        groups
    }

    /// A mount whose parent receives from no other has none.
    fn key(&self, tree: &Tree, mount: Index) -> Option<(u32, BytePath)> {
        let parent = &tree[tree.parent(mount)?];
        // A slave that is shared as well receives through its own group, a slave of its master's.
        let group = parent.shared.or(parent.master)?;
        (parent.master.is_some() || self.mounts[&group].len() > 1)
            .then(|| (group, parent.locate(&tree[mount].point)))
    }

    pub(super) fn attach(&mut self, tree: &Tree, mount: Index) {
        if let Some(key) = self.key(tree, mount) {
            self.attached.entry(key).or_default().insert(mount);
        }
    }

    pub(super) fn detach(&mut self, tree: &Tree, mount: Index) {
        if let Some(mounts) = self.key(tree, mount).and_then(|key| self.attached.get_mut(&key)) {
            mounts.remove(&mount);
        }
    }

    /// `groups`, and every group that receives from one of them.
    fn with_slaves(&self, groups: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut seen = HashSet::default();
        let mut reached: Vec<_> = groups.into_iter().filter(|&it| seen.insert(it)).collect();
        let mut next = 0;
        while let Some(group) = reached.get(next) {
            let slaves = self.slave_groups.get(group).into_iter().flatten();
            reached.extend(slaves.filter(|&&slave| seen.insert(slave)));
            next += 1;
        }
        reached
    }
}

impl Tree<'_> {
    fn groups(&self) -> &Groups {
        self.groups.get_or_init(|| Groups::new(self))
    }

    /// The members and slaves of a peer group.
    pub fn mounts_of_group(&self, group: u32) -> impl Iterator<Item = Index> {
        self.groups()
            .mounts
            .get(&group)
            .into_iter()
            .flatten()
            .copied()
            .filter(|&it| self.contains(it))
    }

    /// The peer groups that receive mounts from the guard's own namespace.
    pub fn groups_fed_by_own(&self) -> HashSet<u32> {
        self.groups()
            .with_slaves(self.indices().filter_map(|it| self[it].shared))
            .into_iter()
            .collect()
    }

    /// Whether the unmount of `target` can reach other mounts.
    pub fn propagates(&self, target: Index) -> bool {
        self.parent(target).is_some_and(|it| self[it].shared.is_some())
    }

    /// Where the unmount of `target` propagates, if it does: the peer groups, and the directory in
    /// their filesystem.
    fn reach(&self, target: Index) -> Option<(Vec<u32>, BytePath)> {
        let parent = &self[self.parent(target)?];
        let (group, groups) = (parent.shared?, self.groups());
        let unseen = groups.unseen_masters.get(&parent.device);
        if groups.mounts[&group].len() == 1
            && !groups.slave_groups.contains_key(&group)
            && unseen.is_none()
        {
            return None;
        }
        let unseen = unseen.into_iter().flatten().copied();
        Some((
            groups.with_slaves([group].into_iter().chain(unseen)),
            parent.locate(&self[target].point),
        ))
    }

    /// The other mounts that the unmount of `target` propagates to, whether or not they can go.
    fn candidates(&self, target: Index) -> Vec<Index> {
        let Some((groups, directory)) = self.reach(target) else { return Vec::new() };
        let under = |group| self.groups().attached.get(&(group, directory.clone()));
        let mounts = groups.into_iter().filter_map(under).flatten().copied();
        mounts.filter(|&it| self.parent(it) != self.parent(target)).collect()
    }

    /// What goes when `target` is detached, once propagation from the mounts inside it is cut.
    pub fn removal(&self, target: Index) -> Removal {
        let mut mounts = self.subtree(target);
        let subtree_length = mounts.len();
        let mut candidates = self.candidates(target);
        if candidates.is_empty() {
            return Removal { mounts, subtree_length };
        }
        let mut going: MountSet = mounts.iter().copied().collect();
        candidates.retain(|&it| !going.contains(it));
        // One candidate can be all that is mounted inside another, so repeat until none is freed.
        loop {
            let before = candidates.len();
            candidates.retain(|&candidate| {
                let mut inside = self.tops_inside(candidate).flat_map(|top| self.downwards(top));
                let stays = inside.any(|mount| !going.contains(mount));
                if !stays {
                    going.insert(candidate);
                    mounts.push(candidate);
                }
                stays
            });
            if candidates.len() == before {
                return Removal { mounts, subtree_length };
            }
        }
    }

    /// Every path at which the unmount of `target` would remove a mount, if there were one.
    pub fn paths_in_reach(&self, target: Index) -> BTreeSet<(NamespaceIndex, BytePath)> {
        let mut paths = BTreeSet::from([(self.namespace(target), self[target].point.clone())]);
        let Some((groups, directory)) = self.reach(target) else { return paths };
        for receiver in groups.into_iter().flat_map(|group| self.mounts_of_group(group)) {
            if let Some(rest) = directory.below(&self[receiver].root) {
                paths.insert((self.namespace(receiver), self[receiver].point.join(rest)));
            }
        }
        paths
    }
}
