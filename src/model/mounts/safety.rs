//! Whether a removal harms any namespace: safety rules 3 and 5.
//!
//! The checks ask this of the tables that they judge, and the repair again of the tables as they
//! are when it acts.

use std::collections::BTreeMap;

use foldhash::HashSet;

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

/// A mount that a removal uncovers in a service's namespace, and the flags that it must then get
/// for the path to stay as restricted as it was.
pub type Restriction = (Index, Flags);

/// Checks that the removal is safe. The caller judges which of the guard's own mounts are leaks.
pub fn confirm(
    tree: &Tree,
    removal: &Removal,
    purpose: Purpose,
) -> Result<Vec<Restriction>, Objection> {
    match purpose {
        Purpose::Leak => confirm_others_lose_only_copies(tree, removal).map(|()| Vec::new()),
        _ => confirm_no_path_changes(tree, removal, purpose == Purpose::CutDuplicate),
    }
}

fn confirm_others_lose_only_copies(tree: &Tree, removal: &Removal) -> Result<(), Objection> {
    let (own, others): (Vec<_>, Vec<_>) =
        removal.all().iter().partition(|&&mount| tree.is_own(mount));
    if others.is_empty() {
        return Ok(());
    }
    let leaked: HashSet<_> = own.into_iter().map(|mount| tree.get(mount).source()).collect();
    match others.into_iter().find(|&mount| !leaked.contains(&tree[mount].source())) {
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

fn confirm_no_path_changes(
    tree: &Tree,
    removal: &Removal,
    is_cut: bool,
) -> Result<Vec<Restriction>, Objection> {
    let mut comparison = Comparison::new(tree, removal);
    for mount in compared(removal) {
        let confirmed = comparison.confirm_path(mount, mount == removal.target(), is_cut);
        confirmed.map_err(|difference| Objection { mount, difference })?;
    }
    comparison.confirm_groups_correspond().map(|()| comparison.restrictions)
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
fn is_own_remount_of_the_offender(tree: &Tree, mount: Index) -> bool {
    let group =
        tree.parent(mount).and_then(|mount| tree[mount].shared).filter(|_| !tree.is_own(mount));
    group.is_some_and(|group| {
        let mut own = tree.mounts_of_group(group).take_while(|&mount| tree.is_own(mount));
        own.any(|mount| tree[mount].shared == Some(group))
    })
}

/// How a path may differ afterwards.
#[derive(Clone, Copy, PartialEq)]
struct Leeway {
    may_be_shared_again: bool,
    flags: FlagLeeway,
}

#[derive(Clone, Copy, PartialEq)]
enum FlagLeeway {
    None,
    /// The runtime makes the offending container's own duplicate private, and often read-only.
    /// Both go with it, or no such stack could ever be collapsed.
    Offender,
    /// systemd restricts whichever layer is on top when a service starts. The layer that a removal
    /// uncovers may be more restricted, or is restricted in turn.
    Service,
}

struct Comparison<'t, 'a> {
    tree: &'t Tree<'a>,
    going: MountSet,
    /// Mounts that go, each with the one that takes its place, where their peer groups differ.
    regrouped: Vec<(Index, Index)>,
    restrictions: Vec<Restriction>,
}

impl<'t, 'a> Comparison<'t, 'a> {
    fn new(tree: &'t Tree<'a>, removal: &Removal) -> Self {
        Self { going: removal.all().iter().copied().collect(), ..Self::without_removal(tree) }
    }

    fn without_removal(tree: &'t Tree<'a>) -> Self {
        Self { tree, going: MountSet::default(), regrouped: Vec::new(), restrictions: Vec::new() }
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
            tree.parent(mount).is_some_and(|other| shows_through(&tree[other], &tree[mount]));
        if !is_duplicate || !is_target && tree.has_mounts_inside(mount) {
            return Err(Difference::Files);
        }
        // A mount that is covered shows nothing.
        if !is_target && !tree.is_visible(mount) {
            return Ok(());
        }
        let next =
            tree.downwards(mount).find(|&mount| !self.going.contains(mount)).or(tree.outer(mount));
        let flags = if is_own_remount_of_the_offender(tree, mount) {
            FlagLeeway::Offender
        } else if tree.is_service(tree.namespace(mount)) {
            FlagLeeway::Service
        } else {
            FlagLeeway::None
        };
        let may_be_shared_again = flags == FlagLeeway::Offender || is_cut && is_target;
        let leeway = Leeway { may_be_shared_again, flags };
        self.compare(mount, next.ok_or(Difference::Files)?, leeway)
    }

    /// Whether the path of `old` is the same when `new`, a lower layer or the outer mount, shows it.
    fn compare(&mut self, old: Index, new: Index, leeway: Leeway) -> Result<(), Difference> {
        let (before, after) = (self.tree.get(old), self.tree.get(new));
        if !shows_through(after, before) {
            return Err(Difference::Files);
        }
        self.compare_flags(old, new, leeway.flags)?;
        // crun puts the offender's private mounts into peer groups that have no other member.
        let is_unshared = before.shared.is_none_or(|group| {
            leeway.flags == FlagLeeway::Offender
                && self.tree.mounts_of_group(group).all(|mount| mount == old)
        });
        let may_be_shared_again = leeway.may_be_shared_again
            && is_unshared
            && before.master.is_none_or(|group| groups(after).contains(&Some(group)));
        if groups(before) != groups(after) && !may_be_shared_again {
            if groups(before).map(|group| group.is_some())
                != groups(after).map(|group| group.is_some())
            {
                return Err(Difference::Propagation);
            }
            self.regrouped.push((old, new));
        }

        let old_piles = self.piles_inside(old, &before.point, leeway.flags, |_| true);
        let mut new_piles = self
            .piles_inside(new, &before.point, leeway.flags, |mount| !self.going.contains(mount));
        // The kernel copies no pin of a mount namespace, so only the oldest layer has a snap's.
        new_piles.retain(|point, layers| {
            old_piles.contains_key(point) || !self.tree[layers[0]].pins_a_mount_namespace()
        });
        let outline = |(&point, layers): (&&'a BytePath, &Vec<Index>)| (point, layers.len());
        if !old_piles.iter().map(outline).eq(new_piles.iter().map(outline)) {
            return Err(Difference::MountsInside);
        }
        let mut pairs = old_piles.into_values().flatten().zip(new_piles.into_values().flatten());
        pairs.try_for_each(|(old, new)| {
            self.compare(old, new, leeway).map_err(|_| Difference::MountsInside)
        })
    }

    fn compare_flags(
        &mut self,
        old: Index,
        new: Index,
        leeway: FlagLeeway,
    ) -> Result<(), Difference> {
        let (mut before, mut after) = (self.tree.flags(old), self.tree.flags(new));
        match leeway {
            // A read-only remount also clears the flags that it does not name.
            FlagLeeway::Offender if before.read_only => {
                before = Flags { read_only: false, ..before }.restricted_like(after);
            }
            // The flags of an outer mount hold for other paths too.
            FlagLeeway::Service if self.tree[old].point == self.tree[new].point => {
                let wanted = after.restricted_like(before);
                self.restrictions.extend((wanted != after).then_some((new, wanted)));
                (before, after) = (before.restricted_like(after), wanted);
            }
            _ => {}
        }
        // The table does not show which ids an idmapped mount maps.
        let is_same = before == after && !before.idmapped && !before.has_unknown;
        if is_same { Ok(()) } else { Err(Difference::Flags) }
    }

    /// The layers of each pile in `outer` below `path`. Layers that repeat count once.
    fn piles_inside(
        &self,
        outer: Index,
        path: &BytePath,
        leeway: FlagLeeway,
        is_counted: impl Fn(Index) -> bool,
    ) -> BTreeMap<&'a BytePath, Vec<Index>> {
        let tree = self.tree;
        let is_below =
            |top: &Index| tree[*top].point.below(path).is_some_and(|rest| !rest.is_empty());
        let pile = |top| {
            let mut layers: Vec<_> =
                tree.downwards(top).filter(|&mount| is_counted(mount)).collect();
            layers.dedup_by(|lower, upper| self.repeats(*upper, *lower, leeway));
            (!layers.is_empty()).then_some((&tree.get(top).point, layers))
        };
        tree.tops_inside(outer).filter(is_below).filter_map(pile).collect()
    }

    fn repeats(&self, upper: Index, lower: Index, leeway: FlagLeeway) -> bool {
        let flags = if leeway == FlagLeeway::Service { leeway } else { FlagLeeway::None };
        let mut plain = Self::without_removal(self.tree);
        plain.compare(upper, lower, Leeway { may_be_shared_again: false, flags }).is_ok()
            && plain.regrouped.is_empty()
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
            let (old, new): (HashSet<_>, HashSet<_>) = pairs.iter().copied().unzip();
            if !tree.mounts_of_group(before).all(|mount| old.contains(&mount))
                || !tree.mounts_of_group(after).all(|mount| new.contains(&mount))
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
