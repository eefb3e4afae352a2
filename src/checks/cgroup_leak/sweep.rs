//! Unmounting the leaks in an order that works, and only if nothing else goes: safety rule 3.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Site;
use super::fate::Fate;
use super::suspects::{self, Kind};
use crate::checks::support::Planner;
use crate::mounts::{Index, Tree};
use crate::plan::Action;

pub struct Sweep<'p, 'a> {
    planner: &'p mut Planner<'a>,
    /// The mounts of the sites that go, and their holders.
    going: HashSet<Index>,
    /// Leaks that need not go, but may as the copy or the child of one that does.
    dispensable: HashSet<Index>,
    obstacles: HashMap<Index, Arc<str>>,
}

impl<'p, 'a> Sweep<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>, sites: &[Site]) -> Self {
        let mounts_of = |wanted: fn(&Site) -> bool| {
            sites.iter().filter(move |site| wanted(site)).flat_map(|site| site.mounts())
        };
        let mut going: HashSet<_> = mounts_of(|site| site.fate == Fate::Goes).collect();
        let dispensable: HashSet<_> =
            mounts_of(|site| site.fate != Fate::Goes && site.is_leak() && !site.may_be_in_use).collect();

        let tree = planner.tree();
        let holders = mounts_of(|site| site.fate == Fate::Goes).filter_map(|it| suspects::holder(tree, it));
        let holds_only_leaks = |&holder: &Index| {
            tree.subtree(holder)[1..].iter().all(|it| going.contains(it) || dispensable.contains(it))
        };
        let holders: Vec<_> = holders.collect::<HashSet<_>>().into_iter().filter(holds_only_leaks).collect();
        going.extend(holders);
        Self { planner, going, dispensable, obstacles: HashMap::default() }
    }

    /// Plans the removal of `sites`.
    pub fn clear(&mut self, sites: &[&Site]) -> Vec<Action> {
        let tree = self.planner.tree();
        let mut leaks: Vec<_> = sites.iter().flat_map(|site| site.suspects).collect();
        // A tree goes in one step with its holder. Without one, the mounts that show it to be a
        // leak go last, so that a run which is cut short leaves the evidence. Then deepest first.
        leaks.sort_by_cached_key(|it| {
            let is_loose = self.holder(tree, it.mount).is_none();
            (is_loose, it.kind >= Kind::Misleading, Reverse((tree[it.mount].point.len(), it.mount)))
        });
        let mut actions = Vec::new();
        for leak in leaks {
            while self.planner.tree().contains(leak.mount) {
                match self.unmount_towards(leak.mount) {
                    Ok(action) => actions.push(action),
                    Err(obstacle) => {
                        self.obstacles.insert(leak.mount, obstacle);
                        break;
                    }
                }
            }
        }
        actions
    }

    /// The mounts of `sites` that no unmount reached, directly or by propagation.
    pub fn refusals(&self, sites: &[&Site]) -> Vec<Action> {
        let left = sites.iter().flat_map(|site| site.mounts()).filter(|&it| self.planner.tree().contains(it));
        left.filter_map(|it| Some(self.planner.refusal(it, self.obstacles.get(&it)?.clone()))).collect()
    }

    fn holder(&self, tree: &Tree, mount: Index) -> Option<Index> {
        tree.parent(mount).filter(|&parent| tree[parent].is("tmpfs") && self.going.contains(&parent))
    }

    /// Unmounts `leak`, or the leak that covers it.
    fn unmount_towards(&mut self, leak: Index) -> Result<Action, Arc<str>> {
        let tree = self.planner.tree();
        let on_top = tree.resolve(&tree[leak].point).filter(|it| self.going.contains(it)).unwrap_or(leak);
        let target = self.holder(tree, on_top).unwrap_or(on_top);
        if let Some(obstacle) = self.obstacles.get(&target) {
            return Err(obstacle.clone());
        }
        let casualties = self.planner.casualties(target)?;
        let innocent = casualties.iter().find(|it| !self.going.contains(it) && !self.dispensable.contains(it));
        match innocent {
            None => Ok(self.planner.unmount(&casualties)),
            Some(&innocent) => {
                let (id, point) = (tree[innocent].id, &tree[innocent].point);
                let obstacle: Arc<str> = format!("mount {id} on {point} would go with it, and has to stay").into();
                self.obstacles.insert(target, obstacle.clone());
                Err(obstacle)
            }
        }
    }
}
