//! Which mount of each cgroup v1 subsystem a kubelet takes for the real one: a model of its
//! `getCgroupSubsystemsV1`, and of runc's `GetCgroupMounts`, which that calls.

use foldhash::HashMap;

use crate::model::cgroups::Hierarchies;
use crate::model::mounts::{Index, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// The last mount seen by a scan that stops once it has counted as many subsystems,
    /// duplicates included, as /proc/self/cgroup has names.
    Last,
    /// The mount with the shortest path; the first of equals.
    Shortest,
}

impl Rule {
    pub fn kubelets(self) -> &'static str {
        match self {
            Self::Last => "kubelets up to 1.20",
            Self::Shortest => "kubelets from 1.21",
        }
    }
}

/// The outcome of one kubelet's scan of the table.
pub struct Picks {
    rule: Rule,
    /// The mount that the kubelet picks, by the canonical mount of its hierarchy.
    picked: HashMap<Index, Index>,
    /// Where the scan stopped, if before the table's end.
    stopped_at: Option<Index>,
}

impl Picks {
    /// Scans the mounts that `is_there` accepts. `names` counts the names in /proc/self/cgroup.
    pub fn new(
        rule: Rule,
        names: usize,
        tree: &Tree,
        hierarchies: &Hierarchies,
        is_there: &dyn Fn(Index) -> bool,
    ) -> Self {
        let mounts =
            hierarchies.mounts().map(|(mount, position)| (mount, &hierarchies.all[position]));
        let mounts =
            mounts.filter(|(mount, hierarchy)| is_there(*mount) && !hierarchy.is_unified());
        let mut picks = Self { rule, picked: HashMap::default(), stopped_at: None };
        let mut counted = 0;
        for (mount, hierarchy) in mounts {
            if picks.would_take(tree, hierarchy.canonical, mount) {
                picks.picked.insert(hierarchy.canonical, mount);
            }
            counted += hierarchy.subsystems.len();
            if rule == Rule::Last && counted >= names {
                picks.stopped_at = Some(mount);
                break;
            }
        }
        picks
    }

    /// The mount picked for the hierarchy whose canonical mount is `canonical`.
    pub fn of(&self, canonical: Index) -> Option<Index> {
        self.picked.get(&canonical).copied()
    }

    /// Whether `mount` would have been picked, had it been there beside those that were scanned.
    pub fn would_take(&self, tree: &Tree, canonical: Index, mount: Index) -> bool {
        let rank = |mount| (tree[mount].point.len(), mount);
        let picked = self.of(canonical);
        // The kubelet keeps only the path, which leads to whatever is on top.
        picked.is_some_and(|picked| tree[picked].point == tree[mount].point)
            || match self.rule {
                Rule::Last => self.stopped_at.is_none_or(|stop| mount <= stop),
                Rule::Shortest => picked.is_none_or(|best| rank(mount) < rank(best)),
            }
    }
}
