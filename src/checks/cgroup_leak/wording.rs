//! The findings of `cgroup-leak`: one for each thing that happens to leaks, however many there are.

use super::fate::Fate;
use super::suspects::Kind;
use super::{
    COPY, Culprits, Group, HELD, IN_USE, LEAK, LEFT_ALONE, NEEDED_MOUNT, PICKED, PICKED_AND_HELD,
};
use crate::checks::view::View;
use crate::model::kubelet::pick::{Picks, Rule};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::{count, list};
use crate::plan::{Action, Cause, Finding, Lack, Severity};

pub struct Wording<'a> {
    pub view: &'a View<'a>,
    pub culprits: &'a Culprits,
}

impl Wording<'_> {
    /// Whether the kubelet is sure to fail, whichever version it has.
    pub fn kubelet_fails(&self) -> bool {
        self.view.settings().is_ok() && self.culprits.values().all(|mounts| !mounts.is_empty())
    }

    pub fn going(&self, tree: &Tree, groups: &[&Group]) -> Option<Finding> {
        let only_copies = groups
            .iter()
            .all(|group| group.suspects.iter().all(|suspect| suspect.kind == Kind::Copy));
        let (cause, what) = if only_copies { (COPY, "copied") } else { (LEAK, "leaked") };
        let finding = self.finding(
            tree,
            groups,
            cause,
            Severity::Warning,
            &format!("{what} cgroup mount"),
            "",
        )?;
        Some(match self.view.node.live {
            Some(_) => finding,
            None => finding.detail(
                "A saved table shows no processes, so this plan takes the containers as gone.",
            ),
        })
    }

    pub fn with_actions(finding: Finding, actions: Vec<Action>) -> Finding {
        let remedy = if actions.iter().all(Action::is_planned) {
            "`kubelet-guard fix` unmounts it."
        } else {
            "Clear what keeps the guard from unmounting it and run `kubelet-guard fix`, or reboot."
        };
        finding.remedy(remedy).actions(actions)
    }

    pub fn staying(&self, tree: &Tree, fate: Fate, groups: &[&Group]) -> Option<Finding> {
        let finding =
            |cause, severity, noun, tail| self.finding(tree, groups, cause, severity, noun, tail);
        match fate {
            Fate::Held => {
                let kubelet = self.view.active_kubelet()?;
                let plan = groups.iter().map(|group| {
                    format!("planned once the kubelet has stopped: unmount {}", place(tree, group))
                });
                let mut held = finding(HELD, Severity::Warning, "leaked cgroup mount", "")?
                    .detail(format!(
                        "It stays for now: {kubelet}. That kubelet may have picked it, and would kill its pods without it."
                    ))
                    .details(plan)
                    .remedy(kubelet.hook.advice());
                // The version may show that the kubelet cannot have picked it.
                held.lacks =
                    self.view.node.version.known().is_none().then_some(Lack::KubeletVersion);
                Some(held)
            }
            Fate::InUse => Some(
                finding(IN_USE, Severity::Warning, "leaked cgroup mount", " still in use")?
                    .detail("It stays, because neither the kubelet nor the runtime picks it.")
                    .remedy("Once the container has ended, `kubelet-guard fix` unmounts it."),
            ),
            Fate::Reported => {
                let copies =
                    finding(LEFT_ALONE, Severity::Info, "further cgroup mount", " left alone")?;
                Some(match self.picked_copy(tree, groups) {
                    Some(warning) => Finding { summary: format!("{}: {warning}", copies.summary), ..copies }
                        .remedy("To remove them, stop the kubelet and run `kubelet-guard fix --unmount-copies`."),
                    None => copies.remedy("If nothing uses them, `kubelet-guard fix --unmount-copies` unmounts whole copies."),
                })
            }
            Fate::Ignored => {
                let culprits: Vec<_> =
                    groups.iter().copied().filter(|group| group.is_culprit).collect();
                let picked = culprits
                    .first()
                    .filter(|_| self.kubelet_fails() && self.view.node.version.known().is_some())?;
                let finding = Finding::warning(
                    NEEDED_MOUNT,
                    "the kubelet may miss its pod root behind a mount that the node needs",
                );
                Some(
                    finding
                        .detail(describe(self.view, tree, picked))
                        .remedy("Use a kubelet of 1.21 or later, or mount it on a longer path."),
                )
            }
            // Undecided leaks are reported in the `unknown` finding.
            Fate::Goes | Fate::Undecided => None,
        }
    }

    /// A kubelet works through a whole copy, and from then on depends on it.
    fn picked_copy(&self, tree: &Tree, groups: &[&Group]) -> Option<String> {
        let picks = self.view.picks(tree);
        let rules_that_pick = |group: &Group| {
            let takes = |picks: &&Picks| {
                group
                    .suspects
                    .iter()
                    .any(|suspect| picks.of(suspect.hierarchy.canonical) == Some(suspect.mount))
            };
            picks.values().filter(takes).count()
        };
        let group =
            groups.iter().find(|group| self.view.layout().is_v1() && rules_that_pick(group) > 0)?;
        let verb = if rules_that_pick(group) == picks.len() { "picks" } else { "may pick" };
        Some(format!(
            "the kubelet {verb} {}, and unmounting that under a running kubelet kills its pods",
            place(tree, group)
        ))
    }

    /// Where the kubelet's version or flags decide, says what each rule would give.
    pub fn open_question(&self, tree: &Tree, groups: &[Group]) -> Option<Finding> {
        let undecided: Vec<_> =
            groups.iter().filter(|group| group.fate == Fate::Undecided).collect();
        let may_fail = groups.iter().any(|group| group.fate != Fate::Ignored && group.is_culprit);
        if undecided.is_empty() && (self.kubelet_fails() || !may_fail) {
            return None;
        }
        let why = match (self.view.node.version.known(), self.view.settings()) {
            (Some(_), Err(hidden)) => hidden,
            _ => self.view.needs_version("whether the kubelet picks a stray cgroup mount"),
        };
        let outcome = |(rule, mounts): (&Rule, &Vec<_>)| match &mounts[..] {
            [] => format!("{} find the pod root", rule.kubelets()),
            _ => format!(
                "{} pick {} and fail",
                rule.kubelets(),
                list(mounts.iter().map(|&mount| &tree[mount].point))
            ),
        };
        let finding = Finding::from(why).details(self.culprits.iter().map(outcome));
        Some(finding.details(
            undecided.iter().map(|group| format!("{}; it stays", describe(self.view, tree, group))),
        ))
    }

    fn finding(
        &self,
        tree: &Tree,
        groups: &[&Group],
        cause: Cause,
        severity: Severity,
        noun: &str,
        tail: &str,
    ) -> Option<Finding> {
        let mounts = count(groups.iter().map(|group| group.suspects.len()).sum(), noun);
        let culprit = groups
            .iter()
            .filter(|group| group.is_culprit)
            .flat_map(|group| group.mounts())
            .find(|mount| self.culprits.values().flatten().any(|culprit| culprit == mount));
        let fatal = if cause == HELD { PICKED_AND_HELD } else { PICKED };
        let finding = match culprit.filter(|_| self.kubelet_fails()) {
            Some(culprit) => Finding::error(
                fatal,
                format!(
                    "the kubelet would not start: it takes a leak, {}, for a real cgroup mount",
                    tree[culprit].point
                ),
            ),
            None => {
                let place = place(tree, groups.first()?);
                let more = if groups.len() > 1 { " and elsewhere" } else { "" };
                Finding::new(cause, severity, format!("{mounts}{tail}, at {place}{more}"))
            }
        };
        Some(finding.details(groups.iter().map(|group| describe(self.view, tree, group))))
    }
}

/// The mount point of a single mount, or the directory of a tree.
fn place(tree: &Tree, group: &Group) -> BytePath {
    let point = &tree[group.suspects[0].mount].point;
    if group.suspects.len() > 1 { BytePath::new(point.directory()) } else { point.clone() }
}

fn describe(view: &View, tree: &Tree, group: &Group) -> String {
    let telling = group
        .suspects
        .iter()
        .rev()
        .max_by_key(|suspect| suspect.kind)
        .unwrap_or(&group.suspects[0]);
    let mount = &tree[telling.mount];
    let shown = match (telling.hierarchy.owner(mount), telling.kind) {
        (Some(owner), Kind::Live) => format!("the cgroup of {owner}, which still has processes"),
        (Some(owner), _) if view.node.live.is_some() => {
            format!("the cgroup of {owner}, which has ended")
        }
        (Some(owner), _) => format!("the cgroup of {owner}"),
        (None, Kind::Dead) => format!("the deleted cgroup {}", mount.root),
        (None, Kind::Copy) => "a whole hierarchy".into(),
        (None, _) if mount.root == telling.hierarchy.mount.root => {
            "a hierarchy that another mount covers".into()
        }
        (None, _) => format!("the cgroup {}", mount.root),
    };
    match group.suspects {
        [_] => format!("mount {} on {} shows {shown}", mount.id, mount.point),
        all => format!(
            "{} mounts under {}; mount {} shows {shown}",
            all.len(),
            place(tree, group),
            mount.id
        ),
    }
}
