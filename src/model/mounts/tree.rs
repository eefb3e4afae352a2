//! The table as a tree, from which planned unmounts can be taken away.
//!
//! Mounts on one spot form a *pile*, of which only the top is seen. A pile sits in a directory
//! of its *host* mount.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::iter::successors;
use std::num::NonZeroU32;
use std::ops;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::Mount;
use super::lengths::Lengths;
use super::parents::{Layers, parents};
use super::propagation::Peers;

/// A position in the table. Unlike a mount id, it is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(NonZeroU32);

impl Index {
    pub(super) fn at(position: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(position as u32))
    }

    pub(super) fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Default)]
struct Links {
    /// The kernel's parent: the layer below, or for the lowest layer the host.
    parent: Option<Index>,
    below: Option<Index>,
    above: Option<Index>,
    /// Also marks the mount as present.
    pile: Option<Index>,
    /// Its entry in `Tree::insides`. Few mounts have one.
    inside: Option<u32>,
}

/// The piles in one host.
#[derive(Clone, Copy, Default)]
struct Inside {
    /// `Pile::next` chains the others.
    first: Option<Index>,
    lengths: Lengths,
}

/// Named by the mount that started it.
#[derive(Clone, Default)]
struct Pile {
    /// A mount whose parent the table lacks has none.
    host: Option<Index>,
    top: Option<Index>,
    next: Option<Index>,
    /// Two of its mounts have one parent, as kernels before 4.11 allow.
    is_forked: bool,
}

pub struct Tree<'a> {
    mounts: &'a [Mount],
    links: Vec<Links>,
    piles: Vec<Pile>,
    insides: Vec<Inside>,
    /// The piles, by host and mount point.
    places: HashTable<Index>,
    /// The pile on `/`.
    root_pile: Option<Index>,
    /// Of the other piles that have no host.
    hostless_lengths: Lengths,
    /// Built at the first question about propagation, which a healthy node never raises.
    pub(super) peers: OnceCell<Peers>,
}

impl<'a> Tree<'a> {
    pub fn new(mounts: &'a [Mount]) -> Self {
        let mut tree = Self {
            mounts,
            links: Vec::with_capacity(mounts.len()),
            piles: vec![Pile::default(); mounts.len()],
            insides: Vec::new(),
            places: HashTable::with_capacity(mounts.len()),
            root_pile: None,
            hostless_lengths: Lengths::default(),
            peers: OnceCell::new(),
        };
        let all = (0..mounts.len()).map(Index::at);
        let mut layers = Layers::for_table_of(mounts.len());
        // A large table's paths outgrow the processor's cache, so one pass does all that reads them.
        let mut bottoms = Vec::new();
        for (mount, parent) in all.clone().zip(parents(mounts)) {
            tree.links.push(Links { parent, ..Links::default() });
            match parent.filter(|&parent| tree[parent].point == tree[mount].point) {
                Some(parent) => layers.add(mount, parent),
                None => bottoms.push((mount, hash(parent, &tree[mount].point))),
            }
        }
        for (bottom, hash) in bottoms {
            tree.pile_up(bottom, hash, &layers);
        }
        // What is left has itself for an ancestor, as only a damaged table can show.
        for mount in all {
            if !tree.contains(mount) {
                tree.links[mount.position()].parent = None;
                tree.pile_up(mount, hash(None, &tree[mount].point), &layers);
            }
        }
        tree
    }

    /// Puts `bottom` and all that is mounted over it on their pile. `hash` is of its place.
    fn pile_up(&mut self, bottom: Index, hash: u64, layers: &Layers) {
        let pile = self.pile_for(bottom, hash);
        let mut waiting = Vec::new();
        let mut next = Some(bottom);
        while let Some(mount) = next {
            let below = self.piles[pile.position()].top.replace(mount);
            if let Some(below) = below {
                self.links[below.position()].above = Some(mount);
                self.piles[pile.position()].is_forked |=
                    self.parent(mount).is_some_and(|it| it != below);
            }
            let links = &mut self.links[mount.position()];
            (links.below, links.pile) = (below, Some(pile));
            waiting.extend(layers.on(mount).filter(|&layer| !self.contains(layer)));
            next = waiting.pop();
        }
    }

    /// The pile that `bottom` starts. Old kernels can put two mounts on one spot of one parent.
    fn pile_for(&mut self, bottom: Index, hash: u64) -> Index {
        let (host, point) = (self.parent(bottom), &self.get(bottom).point);
        if let Some(pile) = self.find_pile(hash, host, point) {
            return pile;
        }
        let mut next = None;
        match host.map(|host| &mut self.links[host.position()]) {
            Some(host) => {
                let at = *host.inside.get_or_insert_with(|| {
                    self.insides.push(Inside::default());
                    self.insides.len() as u32 - 1
                });
                let inside = &mut self.insides[at as usize];
                next = inside.first.replace(bottom);
                inside.lengths.insert(point.len());
            }
            None if **point == *b"/" => self.root_pile = Some(bottom),
            None => self.hostless_lengths.insert(point.len()),
        }
        self.piles[bottom.position()] = Pile { host, next, ..Pile::default() };
        let (piles, mounts) = (&self.piles, self.mounts);
        let rehash =
            |it: &Index| self::hash(piles[it.position()].host, &mounts[it.position()].point);
        self.places.insert_unique(hash, bottom, rehash);
        bottom
    }

    fn find_pile(&self, hash: u64, host: Option<Index>, point: &[u8]) -> Option<Index> {
        self.places
            .find(hash, |&it| self.piles[it.position()].host == host && *self[it].point == *point)
            .copied()
    }

    pub fn get(&self, mount: Index) -> &'a Mount {
        &self.mounts[mount.position()]
    }

    /// The mounts that are present, in the table's order.
    pub fn indices(&self) -> impl Iterator<Item = Index> {
        (0..self.mounts.len()).map(Index::at).filter(|&mount| self.contains(mount))
    }

    pub fn contains(&self, mount: Index) -> bool {
        self.links[mount.position()].pile.is_some()
    }

    pub fn parent(&self, mount: Index) -> Option<Index> {
        self.links[mount.position()].parent
    }

    pub fn below(&self, mount: Index) -> Option<Index> {
        self.links[mount.position()].below
    }

    pub fn above(&self, mount: Index) -> Option<Index> {
        self.links[mount.position()].above
    }

    /// Whether the order of the layers in its pile is certain.
    pub fn is_in_order(&self, mount: Index) -> bool {
        self.links[mount.position()].pile.is_none_or(|it| !self.piles[it.position()].is_forked)
    }

    /// `mount` and the layers under it.
    pub fn downwards(&self, mount: Index) -> impl Iterator<Item = Index> {
        successors(Some(mount), |&layer| self.below(layer))
    }

    /// The top of every pile.
    pub fn tops(&self) -> impl Iterator<Item = Index> {
        self.piles.iter().filter_map(|pile| pile.top)
    }

    /// The top of each pile inside `host`.
    pub fn tops_inside(&self, host: Index) -> impl Iterator<Item = Index> {
        successors(self.inside(host).first, |&pile| self.piles[pile.position()].next)
            .filter_map(|pile| self.piles[pile.position()].top)
    }

    /// The top of the pile on `point` inside `host`.
    fn top_at(&self, host: Option<Index>, point: &[u8]) -> Option<Index> {
        self.piles[self.find_pile(hash(host, point), host, point)?.position()].top
    }

    fn inside(&self, host: Index) -> Inside {
        self.links[host.position()].inside.map(|at| self.insides[at as usize]).unwrap_or_default()
    }

    /// `mount` and everything mounted inside it, at any depth, outermost first.
    pub fn subtree(&self, mount: Index) -> Vec<Index> {
        let mut found = vec![mount];
        let mut next = 0;
        while let Some(&host) = found.get(next) {
            found.extend(self.tops_inside(host).flat_map(|top| self.downwards(top)));
            next += 1;
        }
        found
    }

    /// The mount in which a lookup of `path` ends.
    pub fn resolve(&self, path: &[u8]) -> Option<Index> {
        let mut current = self.root().filter(|_| path.starts_with(b"/"));
        let mut end = 1;
        loop {
            let inner = current.map(|host| self.inside(host).lengths).unwrap_or_default();
            let Some(next) = inner.union(self.hostless_lengths).next_step(path, end) else {
                return current;
            };
            end = next;
            let top_in = |host, lengths: Lengths| {
                lengths.may_have(end).then(|| self.top_at(host, &path[..end])).flatten()
            };
            current =
                top_in(current, inner).or_else(|| top_in(None, self.hostless_lengths)).or(current);
        }
    }

    /// A lookup starts at the process's root, whatever has been mounted over that since.
    fn root(&self) -> Option<Index> {
        let pile = self.root_pile?;
        let mut upwards = successors(Some(pile), |&layer| self.above(layer));
        upwards
            .find(|it| self.links[it.position()].inside.is_some())
            .or(self.piles[pile.position()].top)
    }

    /// Whether its mount point leads to `mount`. No other mount can be named to the kernel.
    pub fn is_visible(&self, mount: Index) -> bool {
        let Links { pile: Some(pile), above: None, .. } = self.links[mount.position()] else {
            return false;
        };
        match self.piles[pile.position()].host {
            None => self.resolve(&self[mount].point) == Some(mount),
            host => self.resolve(self[mount].point.directory()) == host,
        }
    }

    /// Takes `mounts` away. As in the kernel, what lay on one of them slides down.
    pub fn remove(&mut self, mounts: &[Index]) {
        let mut slid = Vec::new();
        for &mount in mounts {
            let Links { parent, below, above, .. } = self.links[mount.position()];
            let Some(pile) = self.links[mount.position()].pile.take() else { continue };
            if let Some(below) = below {
                self.links[below.position()].above = above;
            }
            let Some(above) = above else {
                self.piles[pile.position()].top = below;
                continue;
            };
            let links = &mut self.links[above.position()];
            links.below = below;
            if links.parent == Some(mount) {
                links.parent = parent;
                slid.push(above);
            }
        }
        slid.retain(|&mount| self.contains(mount));
        if !slid.is_empty()
            && let Some(mut peers) = self.peers.take()
        {
            slid.into_iter().for_each(|mount| peers.note_move(self, mount));
            self.peers = peers.into();
        }
    }
}

fn hash(host: Option<Index>, point: &[u8]) -> u64 {
    FixedState::default().hash_one((host, point))
}

impl ops::Index<Index> for Tree<'_> {
    type Output = Mount;

    fn index(&self, mount: Index) -> &Mount {
        self.get(mount)
    }
}
