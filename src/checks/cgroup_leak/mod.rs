mod fate;
mod suspects;
mod sweep;
mod wording;

use std::collections::BTreeMap;

use self::fate::{Fate, Judge};
use self::suspects::{Kind, Suspect};
use self::sweep::Sweep;
use self::wording::Wording;
use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::View;
use crate::model::kubelet::pick::Rule;
use crate::model::mounts::{Index, MountSet, Tree};

pub const CHECK: Check = Check {
    id: "cgroup-leak",
    title: "A leaked cgroup mount hides the pod root",
    explanation: "\
On cgroup v1 and hybrid the kubelet exits, although `kubepods` exists, with one of:

    failed to initialize top level QOS containers: root container [kubepods] doesn't exist
    error validating root container [kubepods] : cgroup [\"kubepods\"] has some missing paths

It took a second mount of a hierarchy for the real one: a container's /sys/fs/cgroup that leaked
to the host, or a container's cgroup bound inside the real tree. Kubelets up to 1.20 take the
first duplicate on hybrid; later ones take the mount with the shortest path.

`fix` unmounts a mount that shows a pod's, a container's or a deleted cgroup, and any other that
this kubelet would pick and fail on. A leaked tree goes whole. A leak that still has processes
goes only if the kubelet or the runtime may pick it. While a kubelet runs, a mount that it may
have picked stays until it restarts: without it, it would kill its pods.

Copies of a whole hierarchy are reported and stay, unless `--unmount-copies` is given. The mounts
of kind, Cilium, Calico, lxcfs and cgmanager, and aliases in /sys/fs/cgroup, always stay.",
    judge,
};

/// Mounts that stay or go together: a copy of /sys/fs/cgroup, or a single one.
struct Site<'a> {
    suspects: &'a [Suspect<'a>],
    fate: Fate,
    /// A running kubelet may have picked one of them.
    may_be_in_use: bool,
    /// A kubelet picks one of them now, and fails on it.
    is_culprit: bool,
}

impl Site<'_> {
    fn mounts(&self) -> impl Iterator<Item = Index> {
        self.suspects.iter().map(|suspect| suspect.mount)
    }

    fn is_leak(&self) -> bool {
        fate::worst(self.suspects) >= Kind::Dead
    }
}

/// By each rule that the kubelet may have, the mounts that it picks now and fails on.
type Culprits = BTreeMap<Rule, Vec<Index>>;

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let suspects = suspects::find(view, planner.tree());
    if suspects.is_empty() {
        return view.whole_table().map(|()| Vec::new());
    }
    let culprits = culprits(view, planner.tree());
    let sites = sites(view, planner.tree(), &suspects, &culprits);
    let wording = Wording { view, culprits: &culprits };
    let kubelet_fails = wording.kubelet_fails();
    let is_fatal = |site: &&Site| kubelet_fails && site.is_culprit;
    let with_fate = |fate| sites.iter().filter(move |site| site.fate == fate);

    let (fatal, others): (Vec<_>, Vec<_>) = with_fate(Fate::Goes).partition(is_fatal);
    // Worded first, from the tree as it is. Refused last, since one group may take the other along.
    let of_fatal = wording.going(planner.tree(), &fatal);
    let of_others = wording.going(planner.tree(), &others);
    let mut sweep = Sweep::new(planner, &sites);
    let (for_fatal, for_others) = (sweep.clear(&fatal), sweep.clear(&others));
    let finish = |finding: Option<_>, mut actions: Vec<_>, sites: &[&Site]| {
        actions.extend(sweep.refusals(sites));
        finding.map(|finding| wording.with_actions(finding, actions))
    };
    let mut findings =
        vec![finish(of_fatal, for_fatal, &fatal), finish(of_others, for_others, &others)];

    let tree = planner.tree();
    for fate in [Fate::Held, Fate::Undecided, Fate::InUse, Fate::Reported, Fate::Ignored] {
        let left: Vec<_> =
            with_fate(fate).filter(|site| site.mounts().any(|it| tree.contains(it))).collect();
        findings.push(wording.staying(tree, fate, &left));
    }
    findings.push(wording.open_question(tree, &sites));
    Ok(findings.into_iter().flatten().collect())
}

fn sites<'a>(
    view: &View,
    tree: &Tree,
    suspects: &'a [Suspect<'a>],
    culprits: &Culprits,
) -> Vec<Site<'a>> {
    let culprits: MountSet = culprits.values().flatten().copied().collect();
    let groups = || suspects.chunk_by(|one, other| one.site == other.site);
    let judge = Judge::new(view, tree, groups());
    let site = |suspects: &'a [Suspect]| Site {
        suspects,
        fate: judge.fate(suspects),
        is_culprit: suspects.iter().any(|it| culprits.contains(it.mount)),
        may_be_in_use: suspects.iter().any(|it| judge.running_kubelet_may_use(it)),
    };
    groups().map(site).collect()
}

/// The kubelet creates the pod root through the canonical mount, and looks for it through its pick.
fn culprits(view: &View, tree: &Tree) -> Culprits {
    let validates =
        view.layout().is_v1() && view.settings().ok().is_none_or(|it| it.cgroups_per_qos);
    let mut culprits = Culprits::new();
    for (&rule, picks) in view.picks(tree) {
        let misled = view
            .hierarchies
            .validated()
            .filter(|it| validates && view.insists_on(it).unwrap_or(true))
            .filter_map(|hierarchy| {
                let picked = picks.of(hierarchy.canonical)?;
                let point = &tree[picked].point;
                let on_top = tree
                    .resolve(point)
                    .filter(|&it| tree[it].point == *point && tree[it].is_cgroup());
                (hierarchy.cgroup_at(tree, point)
                    != hierarchy.cgroup_at(tree, &hierarchy.mount.point))
                .then_some(on_top.unwrap_or(picked))
            });
        culprits.insert(rule, misled.collect());
    }
    culprits
}
