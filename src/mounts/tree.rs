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
use super::propagation::Peers;
use crate::path;

/// A position in the table. Unlike a mount id, it is unique.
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

#[derive(Default)]
struct Links {
    /// The kernel's parent: the layer below, or for the lowest layer the host.
    parent: Option<Index>,
    below: Option<Index>,
    above: Option<Index>,
    /// Also marks the mount as present.
    pile: Option<Index>,
    /// The first of the piles inside this mount, which `Pile::next` chains.
    first_inner: Option<Index>,
    inner_lengths: Lengths,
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

/// The lengths of some mount points, modulo 64. It spares most steps of a lookup their hashing.
#[derive(Clone, Copy, Default)]
struct Lengths(u64);

impl Lengths {
    fn bit(point: &[u8]) -> u64 {
        1 << (point.len() % 64)
    }
}

pub struct Tree<'a> {
    mounts: &'a [Mount],
    links: Vec<Links>,
    piles: Vec<Pile>,
    /// The piles, by host and mount point.
    places: HashTable<Index>,
    hostless_lengths: Lengths,
    /// Built at the first question about propagation, which a healthy node never raises.
    pub(super) peers: OnceCell<Peers>,
}

impl<'a> Tree<'a> {
    pub fn new(mounts: &'a [Mount]) -> Self {
        let mut tree = Self {
            mounts,
            links: parents(mounts).map(|parent| Links { parent, ..Links::default() }).collect(),
            piles: vec![Pile::default(); mounts.len()],
            places: HashTable::with_capacity(mounts.len()),
            hostless_lengths: Lengths::default(),
            peers: OnceCell::new(),
        };
        let is_layer = |tree: &Self, mount| {
            tree.parent(mount).is_some_and(|parent| tree[parent].point == tree[mount].point)
        };
        let all = (0..mounts.len()).map(Index::at);
        let mut layers: Vec<_> =
            all.clone().filter(|&it| is_layer(&tree, it)).map(|it| (tree.parent(it), it)).collect();
        layers.sort_unstable();

        for mount in all.clone() {
            if !is_layer(&tree, mount) {
                tree.pile_up(mount, &layers);
            }
        }
        // What is left has itself for an ancestor, as only a damaged table can show.
        for mount in all {
            if !tree.contains(mount) {
                tree.links[mount.position()].parent = None;
                tree.pile_up(mount, &layers);
            }
        }
        tree
    }

    /// Puts `bottom` and all that is mounted over it on their pile.
    fn pile_up(&mut self, bottom: Index, layers: &[(Option<Index>, Index)]) {
        let pile = self.pile_for(bottom);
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
            let first = layers.partition_point(|(parent, _)| *parent < Some(mount));
            let over = layers[first..].iter().take_while(|(parent, _)| *parent == Some(mount));
            let already_waiting = waiting.len();
            waiting.extend(over.map(|&(_, layer)| layer).filter(|&layer| !self.contains(layer)));
            waiting[already_waiting..].reverse();
            next = waiting.pop();
        }
    }

    /// The pile that `bottom` starts. Old kernels can put two mounts on one spot of one parent.
    fn pile_for(&mut self, bottom: Index) -> Index {
        let (host, point) = (self.parent(bottom), &self.get(bottom).point);
        let hash = hash(host, point);
        if let Some(pile) = self.find_pile(hash, host, point) {
            return pile;
        }
        let (next, lengths) = match host.map(|host| &mut self.links[host.position()]) {
            Some(host) => (host.first_inner.replace(bottom), &mut host.inner_lengths),
            None => (None, &mut self.hostless_lengths),
        };
        lengths.0 |= Lengths::bit(point);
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
        let first = self.links[host.position()].first_inner;
        successors(first, |&pile| self.piles[pile.position()].next)
            .filter_map(|pile| self.piles[pile.position()].top)
    }

    /// The top of the pile on `point` inside `host`.
    fn top_at(&self, host: Option<Index>, point: &[u8]) -> Option<Index> {
        let lengths =
            host.map_or(self.hostless_lengths, |it| self.links[it.position()].inner_lengths);
        if lengths.0 & Lengths::bit(point) == 0 {
            return None;
        }
        self.piles[self.find_pile(hash(host, point), host, point)?.position()].top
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
        path::descent(path).fold(None, |current, step| {
            if step == b"/" {
                return self.root();
            }
            let inside = current.and_then(|host| self.top_at(Some(host), step));
            inside.or_else(|| self.top_at(None, step)).or(current)
        })
    }

    /// A lookup starts at the process's root, whatever has been mounted over that since.
    fn root(&self) -> Option<Index> {
        let pile = self.find_pile(hash(None, b"/"), None, b"/")?;
        let mut upwards = successors(Some(pile), |&layer| self.above(layer));
        upwards
            .find(|it| self.links[it.position()].first_inner.is_some())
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

/// Each mount's parent, if the table has it. Of mounts that share an id, it is the one above the
/// child's mount point.
fn parents(mounts: &[Mount]) -> impl Iterator<Item = Option<Index>> {
    const MOST_SHARING_AN_ID: usize = 8;
    let by_id = super::by_id(mounts);
    mounts.iter().enumerate().map(move |(position, mount)| {
        let first = by_id.partition_point(|&(id, _)| id < mount.parent_id);
        let namesakes = by_id[first..].iter().take_while(|(id, _)| *id == mount.parent_id);
        namesakes
            .take(MOST_SHARING_AN_ID)
            .map(|&(_, at)| at as usize)
            .find(|&at| at != position && mount.point.is_within(&mounts[at].point))
            .map(Index::at)
    })
}
