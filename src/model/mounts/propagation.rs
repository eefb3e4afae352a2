//! What an unmount takes with it: a model of the kernel's `propagate_umount` in fs/pnode.c.
//!
//! The parent's propagation decides (mount_namespaces(7)): the mount on the same directory goes
//! under every peer and slave of the parent, unless something stays mounted inside it. Kernels
//! before 4.11 spare more than this model does, never less.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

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

/// A device, and a path in its filesystem.
type Directory = ((u32, u32), BytePath);

/// The peer groups of all namespaces.
#[derive(Default)]
pub(super) struct Groups {
    /// Each group's members and slaves, those that have been taken away included.
    mounts: HashMap<u32, Vec<Index>>,
    slave_groups: HashMap<u32, BTreeSet<u32>>,
    /// Masters with no member in any table, by device. They may be slaves of any group there.
    unseen_masters: HashMap<(u32, u32), BTreeSet<u32>>,
    /// Mounts by the directory that they are on, each with the group that its parent receives from.
    attached: HashMap<Directory, BTreeSet<(u32, Index)>>,
    /// What `receivers` has worked out. Every layer of a stack asks the same.
    known_receivers: RefCell<HashMap<u32, Rc<HashSet<u32>>>>,
}

impl Groups {
    fn new(tree: &Tree) -> Self {
        let mut groups = Self::default();
        let all = || tree.namespaces().flat_map(|namespace| tree.indices_in(namespace));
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
            if mounts.iter().all(|&mount| tree[mount].shared != Some(group) && !tree.is_own(mount))
            {
                groups.unseen_masters.entry(tree[mounts[0]].device).or_default().insert(group);
            }
        }
        all().for_each(|mount| groups.attach(tree, mount));
        groups
    }

    /// A mount whose parent receives from no other has none.
    fn key(&self, tree: &Tree, mount: Index) -> Option<(Directory, u32)> {
        let parent = &tree[tree.parent(mount)?];
        // A slave that is shared as well receives through its own group, a slave of its master's.
        let group = parent.shared.or(parent.master)?;
        (parent.master.is_some() || self.mounts[&group].len() > 1)
            .then(|| ((parent.device, parent.locate(&tree[mount].point)), group))
    }

    pub(super) fn attach(&mut self, tree: &Tree, mount: Index) {
        if let Some((directory, group)) = self.key(tree, mount) {
            self.attached.entry(directory).or_default().insert((group, mount));
        }
    }

    pub(super) fn detach(&mut self, tree: &Tree, mount: Index) {
        if let Some((directory, group)) = self.key(tree, mount)
            && let Some(mounts) = self.attached.get_mut(&directory)
        {
            mounts.remove(&(group, mount));
        }
    }

    /// The groups to which a change under `mount` may propagate. None if there is no other mount.
    fn receivers(&self, mount: &Mount) -> Option<Rc<HashSet<u32>>> {
        let (group, unseen) = (mount.shared?, self.unseen_masters.get(&mount.device));
        let is_alone = self.mounts[&group].len() == 1 && !self.slave_groups.contains_key(&group);
        if is_alone && unseen.is_none() {
            return None;
        }
        let search =
            || self.with_slaves(unseen.into_iter().flatten().copied().chain([group])).into();
        Some(self.known_receivers.borrow_mut().entry(group).or_insert_with(search).clone())
    }

    /// `groups`, and every group that receives from one of them.
    fn with_slaves(&self, groups: impl IntoIterator<Item = u32>) -> HashSet<u32> {
        let (mut waiting, mut reached) = (Vec::from_iter(groups), HashSet::default());
        while let Some(group) = waiting.pop() {
            if reached.insert(group) {
                waiting.extend(self.slave_groups.get(&group).into_iter().flatten());
            }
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
            .filter(|&mount| self.contains(mount))
    }

    /// The peer groups that receive mounts from the guard's own namespace.
    pub fn groups_fed_by_own(&self) -> HashSet<u32> {
        self.groups().with_slaves(self.indices().filter_map(|mount| self[mount].shared))
    }

    /// Whether the unmount of `target` can reach other mounts.
    pub fn propagates(&self, target: Index) -> bool {
        self.parent(target).is_some_and(|mount| self[mount].shared.is_some())
    }

    /// The other mounts that the unmount of `target` propagates to, whether or not they can go.
    fn candidates(&self, target: Index) -> Option<Vec<Index>> {
        let (groups, parent) = (self.groups(), self.parent(target)?);
        let receivers = groups.receivers(&self[parent])?;
        let directory = (self[parent].device, self[parent].locate(&self[target].point));
        let attached = groups.attached.get(&directory)?.iter();
        let reached =
            attached.filter(|(group, _)| receivers.contains(group)).map(|&(_, mount)| mount);
        Some(reached.filter(|&mount| self.parent(mount) != Some(parent)).collect())
    }

    /// What goes when `target` is detached, once propagation from the mounts inside it is cut.
    pub fn removal(&self, target: Index) -> Removal {
        let mut mounts = self.subtree(target);
        let subtree_length = mounts.len();
        let candidates = self.propagates(target).then(|| self.candidates(target));
        let Some(mut candidates) = candidates.flatten() else {
            return Removal { mounts, subtree_length };
        };
        let mut going: MountSet = mounts.iter().copied().collect();
        candidates.retain(|&mount| !going.contains(mount));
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

    /// Every path at which an unmount under `parent` on `point` removes a mount, if there is one.
    pub fn paths_in_reach(
        &self,
        parent: Index,
        point: &BytePath,
    ) -> BTreeSet<(NamespaceIndex, BytePath)> {
        let directory = self[parent].locate(point);
        let groups = self[parent].shared.and_then(|_| self.groups().receivers(&self[parent]));
        let receivers = groups
            .iter()
            .flat_map(|groups| groups.iter())
            .flat_map(|&group| self.mounts_of_group(group));
        let path_in = |receiver: Index| {
            let rest = directory.below(&self[receiver].root)?;
            Some((self.namespace(receiver), self[receiver].point.join(rest)))
        };
        receivers.filter_map(path_in).collect()
    }
}
