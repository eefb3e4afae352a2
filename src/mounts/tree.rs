//! The table as a tree, from which planned unmounts can be taken away.
//!
//! Mounts on one spot form a *pile*, of which only the top is seen. A pile sits in a directory
//! of its *host* mount.

use std::iter::successors;
use std::ops;

use foldhash::{HashMap, HashMapExt};

use super::Mount;
use super::propagation::Peers;
use crate::path::BytePath;

/// A position in the table. Unlike a mount id, it is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(std::num::NonZeroU32);

impl Index {
    pub(super) const FIRST: Self = Self(std::num::NonZeroU32::MIN);
    pub(super) const LAST: Self = Self(std::num::NonZeroU32::MAX);

    fn at(position: usize) -> Self {
        Self(Self::FIRST.0.saturating_add(position as u32))
    }

    pub(super) fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Default)]
struct Links {
    /// The kernel's parent: the layer below, or for the lowest layer the host.
    parent: Option<Index>,
    below: Option<Index>,
    above: Option<Index>,
    /// Also marks the mount as present.
    pile: Option<u32>,
    /// The first of the piles inside this mount, which `Pile::next` chains.
    first_inner: Option<u32>,
}

#[derive(Clone)]
struct Pile {
    top: Option<Index>,
    next: Option<u32>,
}

#[derive(Clone)]
pub struct Tree<'a> {
    mounts: &'a [Mount],
    links: Vec<Links>,
    piles: Vec<Pile>,
    /// By host and mount point. A mount whose parent the table lacks has no host.
    pile_at: HashMap<(Option<Index>, &'a [u8]), u32>,
    /// Built at the first question about propagation, which a healthy node never raises.
    pub(super) peers: std::cell::OnceCell<Peers>,
}

impl<'a> Tree<'a> {
    pub fn new(mounts: &'a [Mount]) -> Self {
        let mut tree = Self {
            mounts,
            links: parents(mounts).map(|parent| Links { parent, ..Links::default() }).collect(),
            piles: Vec::new(),
            pile_at: HashMap::new(),
            peers: Default::default(),
        };
        let is_layer = |tree: &Self, mount| {
            tree.parent(mount).is_some_and(|parent| tree[parent].point == tree[mount].point)
        };
        let all = (0..mounts.len()).map(Index::at);
        let mut layers: Vec<_> =
            all.clone().filter(|&it| is_layer(&tree, it)).map(|it| (tree.parent(it), it)).collect();
        layers.sort_unstable();
        tree.pile_at.reserve(mounts.len() - layers.len());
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
        let host = self.parent(bottom);
        let point = &*self.get(bottom).point;
        let pile = *self.pile_at.entry((host, point)).or_insert_with(|| {
            let pile = self.piles.len() as u32;
            let next = host.and_then(|it| self.links[it.position()].first_inner.replace(pile));
            self.piles.push(Pile { top: None, next });
            pile
        });
        let mut waiting = Vec::new();
        let mut next = Some(bottom);
        while let Some(mount) = next {
            let below = self.piles[pile as usize].top.replace(mount);
            if let Some(below) = below {
                self.links[below.position()].above = Some(mount);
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
        successors(first, |&pile| self.piles[pile as usize].next)
            .filter_map(|pile| self.piles[pile as usize].top)
    }

    /// The top of the pile on `point` inside `host`.
    pub fn top_at(&self, host: Option<Index>, point: &[u8]) -> Option<Index> {
        self.piles[*self.pile_at.get(&(host, point))? as usize].top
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
    pub fn resolve(&self, path: &BytePath) -> Option<Index> {
        path.descent().fold(None, |current, step| {
            let inside = current.and_then(|host| self.top_at(Some(host), step));
            inside.or_else(|| self.top_at(None, step)).or(current)
        })
    }

    /// Whether its mount point leads to `mount`. No other mount can be named to the kernel.
    pub fn is_visible(&self, mount: Index) -> bool {
        self.above(mount).is_none() && self.resolve(&self[mount].point) == Some(mount)
    }

    /// Takes `mounts` away. As in the kernel, what lay on one of them slides down.
    pub fn remove(&mut self, mounts: &[Index]) {
        let mut peers = self.peers.take();
        for &mount in mounts {
            let Links { parent, below, above, pile: Some(pile), .. } = self.links[mount.position()]
            else {
                continue;
            };
            let sliding = above.filter(|&above| self.parent(above) == Some(mount));
            if let Some(peers) = &mut peers {
                [Some(mount), sliding].into_iter().flatten().for_each(|it| peers.forget(self, it));
            }
            self.links[mount.position()].pile = None;
            if let Some(below) = below {
                self.links[below.position()].above = above;
            }
            match above {
                Some(above) => self.links[above.position()].below = below,
                None => self.piles[pile as usize].top = below,
            }
            if let Some(sliding) = sliding {
                self.links[sliding.position()].parent = parent;
                if let Some(peers) = &mut peers {
                    peers.record(self, sliding);
                }
            }
        }
        self.peers = peers.map(Into::into).unwrap_or_default();
    }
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
    let mut by_id: Vec<_> = mounts.iter().zip(0u32..).map(|(mount, at)| (mount.id, at)).collect();
    by_id.sort_unstable();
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
