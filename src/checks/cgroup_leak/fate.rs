//! Whether a group of mounts goes: safety rules 2 and 4.

use std::collections::BTreeMap;
use std::fmt;

use super::suspects::{Kind, Suspect};
use crate::checks::support::insists_on;
use crate::checks::view::View;
use crate::model::kubelet::pick::{Picks, Rule};
use crate::model::mounts::{MountSet, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Goes,
    /// The mount would go, but a running kubelet may have picked it.
    Held,
    /// The mount goes under one kubelet version, or one set of flags, and not under another.
    Undecided,
    /// A leak that has processes, and that neither the kubelet nor the runtime can pick.
    InUse,
    /// The mount is not a leak.
    Reported,
    Ignored,
}

pub struct Judge<'a> {
    view: &'a View<'a>,
    tree: &'a Tree<'a>,
    /// What each possible kubelet picks once the leaks are gone. A leak that it would take beside
    /// these is one that it picks now, or picks when others have gone.
    picks: BTreeMap<Rule, Picks>,
}

impl<'a> Judge<'a> {
    pub fn new<'s>(
        view: &'a View,
        tree: &'a Tree,
        groups: impl Iterator<Item = &'s [Suspect<'s>]>,
    ) -> Self {
        let suspect_groups = groups.filter(|group| worst(group) >= Kind::Misleading);
        let leaks: MountSet =
            suspect_groups.flat_map(|group| group.iter().map(|suspect| suspect.mount)).collect();
        Self { view, tree, picks: view.picks_among(tree, |mount| !leaks.contains(mount)) }
    }

    pub fn fate(&self, group: &[Suspect]) -> Fate {
        let fate = match worst(group) {
            Kind::Deliberate => Fate::Ignored,
            Kind::Dead => Fate::Goes,
            Kind::Live if group.iter().any(|suspect| self.runtime_may_pick(suspect)) => Fate::Goes,
            Kind::Live => self.if_picked(group.iter(), Fate::InUse),
            Kind::Copy | Kind::Misleading
                if self.view.policy.unmount_copies && self.is_whole(group) =>
            {
                Fate::Goes
            }
            Kind::Copy => Fate::Reported,
            Kind::Misleading => {
                let fatal = group.iter().filter(|suspect| {
                    suspect.kind == Kind::Misleading
                        && insists_on(self.view, suspect.hierarchy).unwrap_or(true)
                });
                match (self.if_picked(fatal, Fate::Reported), self.view.settings()) {
                    (Fate::Goes, Err(_)) => Fate::Undecided,
                    (_, Ok(settings)) if !settings.cgroups_per_qos => Fate::Reported,
                    (fate, _) => fate,
                }
            }
        };
        let is_held = group.iter().any(|suspect| self.running_kubelet_may_use(suspect));
        if fate == Fate::Goes && is_held { Fate::Held } else { fate }
    }

    fn is_whole(&self, group: &[Suspect]) -> bool {
        group.iter().all(|suspect| self.tree[suspect.mount].root == suspect.hierarchy.mount.root)
    }

    fn if_picked<'s>(
        &self,
        suspects: impl Iterator<Item = &'s Suspect<'s>> + Clone,
        otherwise: Fate,
    ) -> Fate {
        let takes = |picks: &&Picks| {
            let mut candidates = suspects.clone().filter(|suspect| self.is_candidate(suspect));
            candidates.any(|suspect| {
                picks.would_take(self.tree, suspect.hierarchy.canonical, suspect.mount)
            })
        };
        match self.picks.values().filter(takes).count() {
            0 => otherwise,
            rules if rules == self.picks.len() => Fate::Goes,
            _ => Fate::Undecided,
        }
    }

    /// On v2 a kubelet picks nothing: it uses /sys/fs/cgroup.
    fn is_candidate(&self, suspect: &Suspect) -> bool {
        self.view.layout().is_v1() && !suspect.hierarchy.is_unified()
    }

    /// runc's `FindCgroupMountpoint` takes the standard path, or else a v1 hierarchy's first line.
    fn runtime_may_pick(&self, suspect: &Suspect) -> bool {
        self.covers_canonical(suspect)
            || self.is_candidate(suspect) && suspect.mount < suspect.hierarchy.canonical
    }

    fn covers_canonical(&self, suspect: &Suspect) -> bool {
        self.tree[suspect.mount].point == suspect.hierarchy.mount.point
    }

    /// The table may have changed since that kubelet read it, so its order proves nothing.
    pub fn running_kubelet_may_use(&self, suspect: &Suspect) -> bool {
        let Some(live) =
            self.view.node.live.as_ref().filter(|_| self.view.active_kubelet().is_some())
        else {
            return false;
        };
        let has_shortest_rule = self.picks.keys().eq([&Rule::Shortest])
            && match live.running_kubelet.known() {
                Some(running) => running.as_ref().is_none_or(|kubelet| kubelet.is_installed_binary),
                None => false,
            };
        let is_short = self.tree[suspect.mount].point.len() <= suspect.hierarchy.mount.point.len();
        self.covers_canonical(suspect)
            || self.is_candidate(suspect) && (is_short || !has_shortest_rule)
    }
}

pub fn worst(group: &[Suspect]) -> Kind {
    group.iter().map(|suspect| suspect.kind).max().unwrap_or(Kind::Deliberate)
}

impl fmt::Display for Fate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Goes => "it is to be unmounted",
            Self::Held => "it stays, because a running kubelet may have picked it",
            Self::Undecided => "it stays, because the kubelet's version or flags decide",
            Self::InUse => "it stays, because neither the kubelet nor the runtime picks it",
            Self::Reported | Self::Ignored => "it stays, because it is no leak",
        })
    }
}
