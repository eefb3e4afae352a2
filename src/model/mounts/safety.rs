//! Whether a removal harms any namespace: safety rules 3 and 5.
//!
//! The checks ask this of the tables that they judge, and the repair again of the tables as they
//! are when it acts.

use std::collections::{BTreeMap, BTreeSet};

use super::{Flags, Index, Mount, MountSet, Removal, Tree};
use crate::model::path::BytePath;

/// Why a mount is unmounted, which decides what may go with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Leak,
    Duplicate,
    /// A duplicate whose propagation an interrupted run has cut. The path may regain it.
    CutDuplicate,
}

/// A mount that would go, and why it must not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objection {
    pub mount: Index,
    pub difference: Difference,
}

/// How what would be left differs from a mount that would go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Files,
    Flags,
    Propagation,
    MountsInside,
}

/// Which mounts of the guard's own namespace are leaks is for the caller to judge.
pub fn confirm(tree: &Tree, removal: &Removal, purpose: Purpose) -> Result<(), Objection> {
    match purpose {
        Purpose::Leak => confirm_others_lose_only_copies(tree, removal),
        _ => confirm_no_path_changes(tree, removal, purpose == Purpose::CutDuplicate),
    }
}

fn confirm_others_lose_only_copies(tree: &Tree, removal: &Removal) -> Result<(), Objection> {
    let (own, others): (Vec<_>, Vec<_>) = removal.all().iter().partition(|&&it| tree.is_own(it));
    if others.is_empty() {
        return Ok(());
    }
    let leaked: BTreeSet<_> = own.into_iter().map(|it| tree.get(it).source()).collect();
    match others.into_iter().find(|&it| !leaked.contains(&tree[it].source())) {
        Some(mount) => Err(Objection { mount, difference: Difference::Files }),
        None => Ok(()),
    }
}

/// In each namespace, the first mount whose path the removal of a duplicate would change.
pub fn objecting_mounts(tree: &Tree, removal: &Removal) -> Vec<Index> {
    let mut comparison = Comparison::new(tree, removal);
    let mut first = BTreeMap::new();
    for mount in compared(removal) {
        if comparison.confirm_path(mount, mount == removal.target(), false).is_err() {
            first.entry(tree.namespace(mount)).or_insert(mount);
        }
    }
    first.into_values().collect()
}

fn confirm_no_path_changes(tree: &Tree, removal: &Removal, is_cut: bool) -> Result<(), Objection> {
    let mut comparison = Comparison::new(tree, removal);
    for mount in compared(removal) {
        let confirmed = comparison.confirm_path(mount, mount == removal.target(), is_cut);
        confirmed.map_err(|difference| Objection { mount, difference })?;
    }
    comparison.confirm_groups_correspond()
}

/// The mounts inside the target are compared as a part of it.
fn compared(removal: &Removal) -> impl Iterator<Item = Index> {
    [removal.target()].into_iter().chain(removal.propagated().iter().copied())
}

/// Whether `lower` has the directory that `upper` shows, on the path where it shows it.
pub fn shows_through(lower: &Mount, upper: &Mount) -> bool {
    (lower.device, lower.deleted) == (upper.device, upper.deleted)
        && lower.locate(&upper.point) == upper.root
}

/// Whether `mount` is a container's, on a parent from which mounts propagate to the host. Each
/// mount that a container makes there adds to the stack.
fn is_offenders(tree: &Tree, mount: Index) -> bool {
    let group = tree.parent(mount).and_then(|it| tree[it].shared).filter(|_| !tree.is_own(mount));
    group.is_some_and(|group| {
        let mut own = tree.mounts_of_group(group).take_while(|&it| tree.is_own(it));
        own.any(|it| tree[it].shared == Some(group))
    })
}

/// How a path may differ afterwards.
#[derive(Clone, Copy, PartialEq)]
enum Leeway {
    None,
    /// It may be shared again.
    Cut,
    /// The runtime makes the offending container's own duplicate private, and often read-only.
    /// Both go with it, or no such stack could ever be collapsed.
    Offender,
}

struct Comparison<'t, 'a> {
    tree: &'t Tree<'a>,
    going: MountSet,
    /// Mounts that go, each with the one that takes its place, where their peer groups differ.
    regrouped: Vec<(Index, Index)>,
}

impl<'t, 'a> Comparison<'t, 'a> {
    fn new(tree: &'t Tree<'a>, removal: &Removal) -> Self {
        Self { tree, going: removal.all().iter().copied().collect(), regrouped: Vec::new() }
    }

    /// Whether the path of `mount` is the same once it has gone.
    fn confirm_path(
        &mut self,
        mount: Index,
        is_target: bool,
        is_cut: bool,
    ) -> Result<(), Difference> {
        let tree = self.tree;
        let is_duplicate =
            tree.parent(mount).is_some_and(|it| shows_through(&tree[it], &tree[mount]));
        if !is_duplicate || !is_target && tree.has_mounts_inside(mount) {
            return Err(Difference::Files);
        }
        // A mount that is covered shows nothing.
        if !is_target && !tree.is_visible(mount) {
            return Ok(());
        }
        let next = tree.downwards(mount).find(|&it| !self.going.contains(it)).or(tree.outer(mount));
        let leeway = if is_offenders(tree, mount) {
            Leeway::Offender
        } else if is_cut && is_target {
            Leeway::Cut
        } else {
            Leeway::None
        };
        self.compare(mount, next.ok_or(Difference::Files)?, leeway)
    }

    /// Whether the path of `old` is the same when `new`, a lower layer or the outer mount, shows it.
    fn compare(&mut self, old: Index, new: Index, leeway: Leeway) -> Result<(), Difference> {
        let (before, after) = (self.tree.get(old), self.tree.get(new));
        if !shows_through(after, before) {
            return Err(Difference::Files);
        } else if !flags_match(before.flags, after.flags, leeway) {
            return Err(Difference::Flags);
        }
        let may_be_shared_again = leeway != Leeway::None
            && before.shared.is_none()
            && before.master.is_none_or(|it| groups(after).contains(&Some(it)));
        if groups(before) != groups(after) && !may_be_shared_again {
            if groups(before).map(|it| it.is_some()) != groups(after).map(|it| it.is_some()) {
                return Err(Difference::Propagation);
            }
            self.regrouped.push((old, new));
        }

        let old_piles = self.piles_inside(old, &before.point, |_| true);
        let new_piles = self.piles_inside(new, &before.point, |it| !self.going.contains(it));
        let outline = |piles: &BTreeMap<&'a BytePath, Vec<Index>>| -> Vec<_> {
            piles.iter().map(|(&point, layers)| (point, layers.len())).collect()
        };
        if outline(&old_piles) != outline(&new_piles) {
            return Err(Difference::MountsInside);
        }
        let mut pairs = old_piles.into_values().flatten().zip(new_piles.into_values().flatten());
        pairs.try_for_each(|(old, new)| {
            self.compare(old, new, leeway).map_err(|_| Difference::MountsInside)
        })
    }

    /// The layers of each pile in `outer` below `path`. Layers that repeat count once.
    fn piles_inside(
        &self,
        outer: Index,
        path: &BytePath,
        is_counted: impl Fn(Index) -> bool,
    ) -> BTreeMap<&'a BytePath, Vec<Index>> {
        let tree = self.tree;
        let is_below = |top: &Index| tree[*top].point.below(path).is_some_and(|it| !it.is_empty());
        let pile = |top| {
            let mut layers: Vec<_> = tree.downwards(top).filter(|&it| is_counted(it)).collect();
            layers.dedup_by(|lower, upper| self.repeats(*upper, *lower));
            (!layers.is_empty()).then_some((&tree.get(top).point, layers))
        };
        tree.tops_inside(outer).filter(is_below).filter_map(pile).collect()
    }

    fn repeats(&self, upper: Index, lower: Index) -> bool {
        let mut plain = Self { tree: self.tree, going: MountSet::default(), regrouped: Vec::new() };
        plain.compare(upper, lower, Leeway::None).is_ok() && plain.regrouped.is_empty()
    }

    /// One peer group can take another's place only if that holds for all their members and slaves.
    /// Otherwise a new mount would reach fewer places, or more.
    fn confirm_groups_correspond(&self) -> Result<(), Objection> {
        let tree = self.tree;
        let mut pairs_by_groups = BTreeMap::<_, Vec<_>>::new();
        for &(old, new) in &self.regrouped {
            for (before, after) in groups(&tree[old]).into_iter().zip(groups(&tree[new])) {
                if let Some(groups) = before.zip(after).filter(|_| before != after) {
                    pairs_by_groups.entry(groups).or_default().push((old, new));
                }
            }
        }
        for ((before, after), pairs) in pairs_by_groups {
            let (old, new): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
            if !tree.mounts_of_group(before).all(|it| old.contains(&it))
                || !tree.mounts_of_group(after).all(|it| new.contains(&it))
            {
                return Err(Objection { mount: pairs[0].0, difference: Difference::Propagation });
            }
        }
        Ok(())
    }
}

fn groups(mount: &Mount) -> [Option<u32>; 2] {
    [mount.shared, mount.master]
}

fn flags_match(mut before: Flags, after: Flags, leeway: Leeway) -> bool {
    if leeway == Leeway::Offender && before.read_only {
        // A remount also clears the flags that it does not name.
        before.read_only = after.read_only;
        before.nosuid |= after.nosuid;
        before.nodev |= after.nodev;
        before.noexec |= after.noexec;
    }
    // The table does not show which ids an idmapped mount maps.
    before == after && !before.idmapped && !before.has_unknown
}
