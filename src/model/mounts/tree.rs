//! The tables of one or more mount namespaces as a tree, from which planned unmounts can be taken.

use std::cell::OnceCell;
use std::iter::successors;
use std::num::NonZeroU32;
use std::ops;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::propagation::Groups;
use super::{Flags, Mount};

/// A mount's position in the tables. Unlike a mount id, it is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(NonZeroU32);

impl Index {
    fn at(position: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(position as u32))
    }

    pub(super) fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// One of a tree's namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespaceIndex(u32);

impl NamespaceIndex {
    /// The guard's, which methods mean unless they take another.
    pub const OWN: Self = Self(0);

    /// The namespace's position among all of the tree's.
    pub fn position(self) -> usize {
        self.0 as usize
    }

    /// The namespace's position in the `others` that the tree was made with.
    pub fn among_others(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

struct Entry<'a> {
    mount: &'a Mount,
    namespace: NamespaceIndex,
    /// The kernel's parent: the layer below, or for the lowest layer the mount that the pile is in.
    parent: Option<Index>,
    below: Option<Index>,
    above: Option<Index>,
    /// The position of the mount's pile in `Tree::piles`.
    pile: u32,
    /// The mount is on its pile, and has not been taken away.
    is_present: bool,
    /// The first of the piles inside it. `Pile::next` leads to the others.
    first_inside: Option<u32>,
}

struct Pile {
    /// The mount in one of whose directories it is, if the table has that.
    outer: Option<Index>,
    bottom: Index,
    top: Option<Index>,
    next: Option<u32>,
    /// Two of its mounts have one parent, as kernels before 4.11 allow.
    is_forked: bool,
}

struct Table {
    mounts: ops::Range<usize>,
    piles: ops::Range<usize>,
    /// Piles other than that on `/` lack their outer mount, as in a table that went through grep.
    has_gaps: bool,
}

pub struct Tree<'a> {
    entries: Vec<Entry<'a>>,
    piles: Vec<Pile>,
    tables: Vec<Table>,
    /// The piles, by outer mount and mount point.
    places: HashMap<(NamespaceIndex, Option<Index>, &'a [u8]), u32>,
    /// The length of every mount point. A lookup skips the directories that have none of them.
    point_lengths: FixedBitSet,
    /// Mounts that have been remounted since the tables were read.
    new_flags: HashMap<Index, Flags>,
    /// Built at the first question about propagation.
    pub(super) groups: OnceCell<Groups>,
}

impl<'a> Tree<'a> {
    pub fn new(own: &'a [Mount]) -> Self {
        Self::with_others(own, [])
    }

    /// Peer group ids are the same in every namespace, so propagation is followed across them all.
    pub fn with_others(own: &'a [Mount], others: impl IntoIterator<Item = &'a [Mount]>) -> Self {
        let tables: Vec<_> = [own].into_iter().chain(others).collect();
        let count = tables.iter().map(|table| table.len()).sum();
        let mut tree = Self {
            entries: Vec::with_capacity(count),
            piles: Vec::with_capacity(count),
            tables: Vec::new(),
            places: HashMap::with_capacity_and_hasher(count, <_>::default()),
            point_lengths: FixedBitSet::new(),
            new_flags: HashMap::default(),
            groups: OnceCell::new(),
        };
        tables.into_iter().for_each(|mounts| tree.add_table(mounts));
        tree
    }

    fn add_table(&mut self, mounts: &'a [Mount]) {
        let namespace = NamespaceIndex(self.tables.len() as u32);
        let (first, first_pile) = (self.entries.len(), self.piles.len());
        self.entries.extend(mounts.iter().zip(parents(mounts)).map(|(mount, parent)| Entry {
            mount,
            namespace,
            parent: parent.map(|position| Index::at(first + position)),
            below: None,
            above: None,
            pile: 0,
            is_present: false,
            first_inside: None,
        }));
        let all = (first..self.entries.len()).map(Index::at);

        // A parent can come later in the table than the mount on it, so piles are built from below.
        let (mut bottoms, mut overmounts) = (Vec::new(), Vec::new());
        for mount in all.clone() {
            match self.parent(mount).filter(|&parent| self[parent].point == self[mount].point) {
                Some(parent) => overmounts.push((parent, mount)),
                None => bottoms.push(mount),
            }
        }
        overmounts.sort_unstable();
        bottoms.into_iter().for_each(|bottom| self.pile_up(bottom, &overmounts));
        // What is left has itself for an ancestor, as only a damaged table can show.
        for mount in all {
            if !self.contains(mount) {
                self.entry_mut(mount).parent = None;
                self.pile_up(mount, &overmounts);
            }
        }

        let is_gap = |pile: &Pile| pile.outer.is_none() && *self[pile.bottom].point != *b"/";
        self.tables.push(Table {
            mounts: first..self.entries.len(),
            piles: first_pile..self.piles.len(),
            has_gaps: self.piles[first_pile..].iter().any(is_gap),
        });
    }

    /// Puts `bottom`, and all that is mounted over it, on their pile. `overmounts` has each mount
    /// that covers its parent, after that parent and in order.
    fn pile_up(&mut self, bottom: Index, overmounts: &[(Index, Index)]) {
        let pile = self.pile_for(bottom);
        let mut waiting = vec![bottom];
        while let Some(mount) = waiting.pop() {
            let below = self.piles[pile as usize].top.replace(mount);
            if let Some(below) = below {
                self.entry_mut(below).above = Some(mount);
                self.piles[pile as usize].is_forked |=
                    self.parent(mount).is_some_and(|mount| mount != below);
            }
            let entry = self.entry_mut(mount);
            (entry.below, entry.pile, entry.is_present) = (below, pile, true);
            let start = overmounts.partition_point(|&(parent, _)| parent < mount);
            let count =
                overmounts[start..].iter().take_while(|overmount| overmount.0 == mount).count();
            let layers = overmounts[start..][..count].iter().rev().map(|&(_, layer)| layer);
            waiting.extend(layers.filter(|&layer| !self.contains(layer)));
        }
    }

    /// The pile that `bottom` starts, or on an old kernel shares with another.
    fn pile_for(&mut self, bottom: Index) -> u32 {
        let &Entry { mount, namespace, parent: outer, .. } = self.entry(bottom);
        *self.places.entry((namespace, outer, &mount.point)).or_insert_with(|| {
            self.point_lengths.grow_and_insert(mount.point.len());
            let pile = self.piles.len() as u32;
            let next =
                outer.and_then(|mount| self.entries[mount.position()].first_inside.replace(pile));
            self.piles.push(Pile { outer, bottom, top: None, next, is_forked: false });
            pile
        })
    }

    fn entry(&self, mount: Index) -> &Entry<'a> {
        &self.entries[mount.position()]
    }

    fn entry_mut(&mut self, mount: Index) -> &mut Entry<'a> {
        &mut self.entries[mount.position()]
    }

    fn pile(&self, mount: Index) -> &Pile {
        &self.piles[self.entry(mount).pile as usize]
    }

    pub fn get(&self, mount: Index) -> &'a Mount {
        self.entry(mount).mount
    }

    pub fn flags(&self, mount: Index) -> Flags {
        self.new_flags.get(&mount).copied().unwrap_or(self[mount].flags)
    }

    pub fn set_flags(&mut self, mount: Index, flags: Flags) {
        self.new_flags.insert(mount, flags);
    }

    /// Whether `namespace` is another view of the node's root filesystem, as systemd gives to a
    /// sandboxed service. A container has a root of its own.
    pub fn is_service(&self, namespace: NamespaceIndex) -> bool {
        let roots = self.root(namespace).zip(self.root(NamespaceIndex::OWN));
        namespace != NamespaceIndex::OWN
            && roots.is_some_and(|(theirs, ours)| self[theirs].shows_same(&self[ours]))
    }

    /// The guard's own comes first.
    pub fn namespaces(&self) -> impl Iterator<Item = NamespaceIndex> + use<> {
        (0..self.tables.len() as u32).map(NamespaceIndex)
    }

    /// Whether its own table has `/`, and the mount that each other one is in.
    pub fn is_whole(&self) -> bool {
        !self.tables[0].has_gaps && self.root(NamespaceIndex::OWN).is_some()
    }

    pub fn namespace(&self, mount: Index) -> NamespaceIndex {
        self.entry(mount).namespace
    }

    pub fn is_own(&self, mount: Index) -> bool {
        self.namespace(mount) == NamespaceIndex::OWN
    }

    /// The mounts that are present, in the table's order.
    pub fn indices(&self) -> impl Iterator<Item = Index> {
        self.indices_in(NamespaceIndex::OWN)
    }

    pub fn indices_in(&self, namespace: NamespaceIndex) -> impl Iterator<Item = Index> {
        let all = self.tables[namespace.0 as usize].mounts.clone().map(Index::at);
        all.filter(|&mount| self.contains(mount))
    }

    pub fn contains(&self, mount: Index) -> bool {
        self.entry(mount).is_present
    }

    pub fn parent(&self, mount: Index) -> Option<Index> {
        self.entry(mount).parent
    }

    pub fn below(&self, mount: Index) -> Option<Index> {
        self.entry(mount).below
    }

    pub fn above(&self, mount: Index) -> Option<Index> {
        self.entry(mount).above
    }

    /// The mount in one of whose directories the pile of `mount` is.
    pub fn outer(&self, mount: Index) -> Option<Index> {
        self.pile(mount).outer
    }

    /// The top of the pile that `mount` is on, or was on.
    pub fn top(&self, mount: Index) -> Option<Index> {
        self.pile(mount).top
    }

    /// Whether the order of the layers in its pile is certain.
    pub fn is_in_order(&self, mount: Index) -> bool {
        !self.pile(mount).is_forked
    }

    /// `mount` and the layers under it.
    pub fn downwards(&self, mount: Index) -> impl Iterator<Item = Index> {
        successors(Some(mount), |&layer| self.below(layer))
    }

    /// The top of every pile.
    pub fn tops(&self) -> impl Iterator<Item = Index> {
        self.tops_in(NamespaceIndex::OWN)
    }

    pub fn tops_in(&self, namespace: NamespaceIndex) -> impl Iterator<Item = Index> {
        self.piles[self.tables[namespace.0 as usize].piles.clone()]
            .iter()
            .filter_map(|pile| pile.top)
    }

    /// The top of each pile inside `outer`.
    pub fn tops_inside(&self, outer: Index) -> impl Iterator<Item = Index> {
        successors(self.entry(outer).first_inside, |&pile| self.piles[pile as usize].next)
            .filter_map(|pile| self.piles[pile as usize].top)
    }

    pub fn has_mounts_inside(&self, outer: Index) -> bool {
        self.tops_inside(outer).next().is_some()
    }

    /// `mount` and everything mounted inside it, at any depth, outermost first.
    pub fn subtree(&self, mount: Index) -> Vec<Index> {
        let mut found = vec![mount];
        let mut next = 0;
        while let Some(&outer) = found.get(next) {
            found.extend(self.tops_inside(outer).flat_map(|top| self.downwards(top)));
            next += 1;
        }
        found
    }

    /// The mount in which a lookup of `path` ends.
    pub fn resolve(&self, path: &[u8]) -> Option<Index> {
        self.resolve_in(NamespaceIndex::OWN, path)
    }

    pub fn resolve_in(&self, namespace: NamespaceIndex, path: &[u8]) -> Option<Index> {
        let has_gaps = self.tables[namespace.0 as usize].has_gaps;
        let top_at =
            |outer, point| self.piles[*self.places.get(&(namespace, outer, point))? as usize].top;
        let root = self.root(namespace).filter(|_| path.starts_with(b"/"));
        let lengths = self.point_lengths.ones().take_while(|&length| length <= path.len());
        let directories =
            lengths.filter(|&length| length > 1 && matches!(path.get(length), None | Some(b'/')));
        directories.map(|length| &path[..length]).fold(root, |current, point| {
            top_at(current, point).or_else(|| has_gaps.then(|| top_at(None, point))?).or(current)
        })
    }

    /// A lookup starts at the process's root, whatever has been mounted over that since.
    fn root(&self, namespace: NamespaceIndex) -> Option<Index> {
        let pile = &self.piles[*self.places.get(&(namespace, None, &b"/"[..]))? as usize];
        let mut upwards = successors(Some(pile.bottom), |&layer| self.above(layer));
        upwards.find(|&mount| self.entry(mount).first_inside.is_some()).or(pile.top)
    }

    /// Whether its mount point leads to `mount`. No other mount can be named to the kernel.
    pub fn is_visible(&self, mount: Index) -> bool {
        let (namespace, point) = (self.namespace(mount), &self[mount].point);
        self.contains(mount)
            && self.above(mount).is_none()
            && match self.outer(mount) {
                Some(outer) => self.resolve_in(namespace, point.directory()) == Some(outer),
                None => self.resolve_in(namespace, point) == Some(mount),
            }
    }

    /// Takes `mounts` away. As in the kernel, what lay on one of them slides down.
    pub fn remove(&mut self, mounts: &[Index]) {
        let mut groups = self.groups.take();
        for &mount in mounts {
            groups.iter_mut().for_each(|groups| groups.detach(self, mount));
        }
        let mut slid = Vec::new();
        for &mount in mounts {
            let &Entry { parent, below, above, pile, .. } = self.entry(mount);
            self.entry_mut(mount).is_present = false;
            if let Some(below) = below {
                self.entry_mut(below).above = above;
            }
            let Some(above) = above else {
                self.piles[pile as usize].top = below;
                continue;
            };
            self.entry_mut(above).below = below;
            if self.parent(above) == Some(mount) {
                groups.iter_mut().for_each(|groups| groups.detach(self, above));
                self.entry_mut(above).parent = parent;
                slid.push(above);
            }
        }
        if let Some(mut groups) = groups {
            slid.into_iter()
                .filter(|&mount| self.contains(mount))
                .for_each(|mount| groups.attach(self, mount));
            self.groups = groups.into();
        }
    }

    /// The table that the kernel has once the removals have been carried out.
    pub fn remaining(&self, namespace: NamespaceIndex) -> Vec<Mount> {
        let line = |mount| Mount {
            parent_id: self.parent(mount).map_or(self[mount].parent_id, |mount| self[mount].id),
            flags: self.flags(mount),
            ..self[mount].clone()
        };
        self.indices_in(namespace).map(line).collect()
    }
}

/// The position of each mount's parent, if the table has it. Of mounts that share an id, it is the
/// one above the child's mount point.
fn parents(mounts: &[Mount]) -> impl Iterator<Item = Option<usize>> {
    const MOST_SHARING_AN_ID: usize = 8;
    let mut by_id: Vec<_> = mounts.iter().map(|mount| mount.id).zip(0..).collect();
    by_id.sort_unstable();
    mounts.iter().enumerate().map(move |(position, mount)| {
        let first = by_id.partition_point(|&(id, _)| id < mount.parent_id);
        let namesakes = by_id[first..].iter().take_while(|(id, _)| *id == mount.parent_id);
        let mut positions = namesakes.take(MOST_SHARING_AN_ID).map(|&(_, at): &(u32, usize)| at);
        positions.find(|&at| at != position && mount.point.is_within(&mounts[at].point))
    })
}

impl ops::Index<Index> for Tree<'_> {
    type Output = Mount;

    fn index(&self, mount: Index) -> &Mount {
        self.get(mount)
    }
}
