//! Unmounting the leaks in an order that works, and only if nothing else goes: safety rule 3.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use super::Site;
use super::fate::Fate;
use super::suspects::{self, Kind, Suspect};
use crate::checks::support::Planner;
use crate::model::mounts::{Index, MountSet, Tree};
use crate::plan::Action;

pub struct Sweep<'p, 'a> {
    planner: &'p mut Planner<'a>,
    /// The mounts of the sites that go, and their holders.
    going: MountSet,
    /// Leaks that need not go, but may as the copy or the child of one that does.
    dispensable: MountSet,
    obstacles: HashMap<Index, Arc<str>>,
}

impl<'p, 'a> Sweep<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>, sites: &[Site]) -> Self {
        let mounts_of = |wanted: fn(&Site) -> bool| {
            sites.iter().filter(move |site| wanted(site)).flat_map(|site| site.mounts())
        };
        let mut going: MountSet = mounts_of(|site| site.fate == Fate::Goes).collect();
        let dispensable: MountSet =
            mounts_of(|site| site.fate != Fate::Goes && site.is_leak() && !site.may_be_in_use)
                .collect();

        let tree = planner.tree();
        let real_holder = suspects::real_holder(tree);
        let holders = mounts_of(|site| site.fate == Fate::Goes)
            .filter_map(|it| suspects::holder(tree, it, real_holder));
        let mut seen = MountSet::default();
        for holder in holders.filter(|&holder| seen.insert(holder)) {
            if tree.subtree(holder)[1..]
                .iter()
                .all(|&it| going.contains(it) || dispensable.contains(it))
            {
                going.insert(holder);
            }
        }
        Self { planner, going, dispensable, obstacles: HashMap::default() }
    }

    /// Plans the removal of `sites`.
    pub fn clear(&mut self, sites: &[&Site]) -> Vec<Action> {
        let tree = self.planner.tree();
        // A tree goes in one step with its holder. Without one, the mounts that show it to be a
        // leak go last, so that a run which is cut short leaves the evidence. Then the table's last
        // first, which puts a mount before the one that it is in.
        let rank = |it: &Suspect| match self.holder(tree, it.mount) {
            Some(_) => 0,
            None => 1 + u32::from(it.kind >= Kind::Misleading),
        };
        let suspects = sites.iter().flat_map(|site| site.suspects);
        let mut leaks: Vec<_> = suspects.map(|it| (rank(it), Reverse(it.mount))).collect();
        leaks.sort_unstable();
        let mut actions = Vec::with_capacity(sites.len());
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

    /// The mounts of `sites` that no unmount reached, directly or by propagation.
    pub fn refusals(&self, sites: &[&Site]) -> Vec<Action> {
        let left = sites
            .iter()
            .flat_map(|site| site.mounts())
            .filter(|&it| self.planner.tree().contains(it));
        left.filter_map(|it| Some(self.planner.refusal(it, self.obstacles.get(&it)?.clone())))
            .collect()
    }

    fn holder(&self, tree: &Tree, mount: Index) -> Option<Index> {
        tree.parent(mount).filter(|&parent| tree[parent].is("tmpfs") && self.going.contains(parent))
    }

    /// Unmounts `leak`, or the leak that covers it.
    fn unmount_towards(&mut self, leak: Index) -> Result<Action, Arc<str>> {
        let tree = self.planner.tree();
        let with_holder = |mount| self.holder(tree, mount).unwrap_or(mount);
        let mut target = with_holder(leak);
        let mut casualties = self.casualties(target);
        if casualties.is_err()
            && let Some(cover) =
                tree.resolve(&tree[leak].point).filter(|&it| self.going.contains(it))
        {
            target = with_holder(cover);
            casualties = self.casualties(target);
        }
        match casualties {
            Ok(casualties) => Ok(self.planner.unmount(&casualties)),
            Err(obstacle) => {
                self.obstacles.insert(target, obstacle.clone());
                Err(obstacle)
            }
        }
    }

    fn casualties(&self, target: Index) -> Result<Vec<Index>, Arc<str>> {
        let tree = self.planner.tree();
        if let Some(obstacle) = self.obstacles.get(&target) {
            return Err(obstacle.clone());
        }
        let casualties = self.planner.casualties(target)?;
        let innocent = casualties
            .iter()
            .find(|&&it| !self.going.contains(it) && !self.dispensable.contains(it));
        match innocent.map(|&it| &tree[it]) {
            None => Ok(casualties),
            Some(it) => {
                Err(format!("mount {} on {} would go with it, and has to stay", it.id, it.point)
                    .into())
            }
        }
    }
}
