//! Unmounting the leaks in an order that works, and only if nothing else goes: safety rule 3.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Group;
use super::fate::Fate;
use super::suspects::{self, Kind, Suspect};
use crate::checks::support::Planner;
use crate::model::mounts::safety::Purpose;
use crate::model::mounts::{Index, MountSet, Removal, Tree};
use crate::plan::{Action, Reason};

pub struct Sweep<'p, 'a> {
    planner: &'p mut Planner<'a>,
    /// The mounts of the groups that go, and the tmpfs of each tree among them.
    going: MountSet,
    /// Leaks that need not go, but may as the copy or the child of one that does.
    dispensable: MountSet,
    obstacles: HashMap<Index, Reason>,
}

impl<'p, 'a> Sweep<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>, groups: &[Group]) -> Self {
        let mounts_of = |wanted: fn(&Group) -> bool| {
            groups.iter().filter(move |group| wanted(group)).flat_map(|group| group.mounts())
        };
        let mut going: MountSet = mounts_of(|group| group.fate == Fate::Goes).collect();
        let dispensable: MountSet =
            mounts_of(|group| group.fate != Fate::Goes && group.is_leak() && !group.may_be_in_use)
                .collect();

        let tree = planner.tree();
        let real_tmpfs = suspects::real_tmpfs(tree);
        let around = mounts_of(|group| group.fate == Fate::Goes)
            .filter_map(|mount| suspects::tmpfs_around(tree, mount, real_tmpfs));
        let mut seen = MountSet::default();
        for tmpfs in around.filter(|&tmpfs| seen.insert(tmpfs)) {
            if tree.subtree(tmpfs)[1..]
                .iter()
                .all(|&mount| going.contains(mount) || dispensable.contains(mount))
            {
                going.insert(tmpfs);
            }
        }
        Self { planner, going, dispensable, obstacles: HashMap::default() }
    }

    /// Plans the removal of `groups`.
    pub fn clear(&mut self, groups: &[&Group]) -> Vec<Action> {
        let tree = self.planner.tree();
        // A tree goes in one step with its tmpfs. Without one, the mounts that show it to be a
        // leak go last, so that a run which is cut short leaves the evidence. Otherwise the table
        // is taken in reverse, which puts a mount before the one that it is in.
        let rank = |suspect: &Suspect| match self.going_tmpfs(tree, suspect.mount) {
            Some(_) => 0,
            None => 1 + u32::from(suspect.kind >= Kind::Misleading),
        };
        let suspects = groups.iter().flat_map(|group| group.suspects);
        let mut leaks: Vec<_> =
            suspects.map(|suspect| (rank(suspect), Reverse(suspect.mount))).collect();
        leaks.sort_unstable();
        let mut actions = Vec::with_capacity(groups.len());
        for (_, Reverse(leak)) in leaks {
            while self.planner.tree().contains(leak) {
                match self.unmount_towards(leak) {
                    Ok(action) => actions.push(action),
                    Err(obstacle) => {
                        self.obstacles.insert(leak, obstacle);
                        break;
                    }
                }
            }
        }
        actions
    }

    /// The mounts of `groups` that no unmount reached, directly or by propagation.
    pub fn refusals(&self, groups: &[&Group]) -> Vec<Action> {
        let left = groups
            .iter()
            .flat_map(|group| group.mounts())
            .filter(|&mount| self.planner.tree().contains(mount));
        left.filter_map(|mount| {
            Some(self.planner.refusal(mount, Purpose::Leak, self.obstacles.get(&mount)?.clone()))
        })
        .collect()
    }

    fn going_tmpfs(&self, tree: &Tree, mount: Index) -> Option<Index> {
        tree.parent(mount).filter(|&parent| tree[parent].is("tmpfs") && self.going.contains(parent))
    }

    /// Unmounts `leak`, or the leak that covers it.
    fn unmount_towards(&mut self, leak: Index) -> Result<Action, Reason> {
        let tree = self.planner.tree();
        let with_tmpfs = |mount| self.going_tmpfs(tree, mount).unwrap_or(mount);
        let mut target = with_tmpfs(leak);
        let mut removal = self.removal(target);
        if removal.is_err()
            && let Some(cover) =
                tree.resolve(&tree[leak].point).filter(|&mount| self.going.contains(mount))
        {
            target = with_tmpfs(cover);
            removal = self.removal(target);
        }
        match removal {
            Ok(removal) => Ok(self.planner.unmount(&removal, Purpose::Leak)),
            Err(obstacle) => {
                self.obstacles.insert(target, obstacle.clone());
                Err(obstacle)
            }
        }
    }

    fn removal(&self, target: Index) -> Result<Removal, Reason> {
        let tree = self.planner.tree();
        if let Some(obstacle) = self.obstacles.get(&target) {
            return Err(obstacle.clone());
        }
        let removal = self.planner.removal(target, Purpose::Leak)?;
        let innocent = removal.all().iter().find(|&&mount| {
            tree.is_own(mount) && !self.going.contains(mount) && !self.dispensable.contains(mount)
        });
        match innocent.map(|&mount| &tree[mount]) {
            None => Ok(removal),
            Some(mount) => Err(format!(
                "mount {} on {} would go with it, and has to stay",
                mount.id, mount.point
            )
            .into()),
        }
    }
}
