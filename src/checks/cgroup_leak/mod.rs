mod fate;
mod flat;
mod suspects;
mod sweep;
mod wording;

use std::collections::BTreeMap;

use log::Level;

use self::fate::{Fate, Judge};
use self::suspects::{Kind, Suspect};
use self::sweep::Sweep;
use self::wording::Wording;
use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::insists_on;
use crate::checks::unknown::{UNREADABLE, known};
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::model::kubelet::pick::Rule;
use crate::model::mounts::safety::Purpose;
use crate::model::mounts::{Index, Mount, MountSet, Tree};
use crate::plan::{Cause, Cure, Finding, Severity};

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
    causes: &[
        PICKED,
        PICKED_AND_HELD,
        LEAK,
        COPY,
        HELD,
        IN_USE,
        LEFT_ALONE,
        NEEDED_MOUNT,
        EMPTIED_TREE,
        SUSPECT,
    ],
    sign: Some("/proc/mounts has cgroup mounts outside /sys/fs/cgroup, or of a container's cgroup"),
    runs: Runs::AtEveryGlance,
    repairs: true,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const PICKED: Cause = Cause::new("leak-picked")
    .explaining(&[Complaint::NoPodRoot, Complaint::MissingCgroupPaths, Complaint::PodCgroups])
    .cured_by(Cure::Guard);
const PICKED_AND_HELD: Cause = Cause::new("leak-picked-and-held")
    .explaining(&[Complaint::NoPodRoot, Complaint::MissingCgroupPaths, Complaint::PodCgroups])
    .cured_by(Cure::StoppedKubelet);
const LEAK: Cause = Cause::new("leak").cured_by(Cure::Guard);
const COPY: Cause = Cause::new("cgroup-copy").cured_by(Cure::Guard);
const HELD: Cause = Cause::new("leak-held").cured_by(Cure::StoppedKubelet);
const IN_USE: Cause = Cause::new("leak-in-use").cured_by(Cure::Guard);
const LEFT_ALONE: Cause = Cause::new("cgroup-mount-left-alone").cured_by(Cure::Guard);
const NEEDED_MOUNT: Cause = Cause::new("needed-mount-picked");
const EMPTIED_TREE: Cause = Cause::new("emptied-cgroup-tree").cured_by(Cure::Guard);
const SUSPECT: Cause = Cause::new("suspect-cgroup-mount").cured_by(Cure::Guard);

/// Mounts that stay or go together: a copy of /sys/fs/cgroup, or a single one.
struct Group<'a> {
    suspects: &'a [Suspect<'a>],
    fate: Fate,
    /// A running kubelet may have picked one of them.
    may_be_in_use: bool,
    /// A kubelet picks one of them now, and fails on it.
    is_culprit: bool,
}

impl Group<'_> {
    fn mounts(&self) -> impl Iterator<Item = Index> {
        self.suspects.iter().map(|suspect| suspect.mount)
    }

    fn is_leak(&self) -> bool {
        fate::worst(self.suspects) >= Kind::Dead
    }
}

/// For each rule that the kubelet may follow, the mounts that it would pick and fail on.
type Culprits = BTreeMap<Rule, Vec<Index>>;

fn needs(view: &View, tree: &Tree) -> Vec<Need> {
    let may_go = |suspect: &Suspect| {
        suspect.kind > Kind::Copy || suspect.kind == Kind::Copy && view.policy.unmount_copies
    };
    let has_work = suspects::find(view, tree).iter().any(may_go)
        || tree.tops().any(|top| is_emptied_tree(view, tree, top));
    let for_unmounts = [Need::Namespaces, Need::RunningKubelet].into_iter().filter(|_| has_work);
    [Need::MountedCgroups].into_iter().chain(for_unmounts).collect()
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let suspects = suspects::find(view, planner.tree());
    if view.node.table.is_flat {
        return Ok(flat::findings(view, planner.tree(), &suspects));
    }
    let mut findings: Vec<_> = emptied_trees(view, planner).into_iter().collect();
    if suspects.is_empty() {
        return view.whole_table().map(|()| findings);
    }
    if let Some(live) = &view.node.live {
        known(&live.memberships, "which cgroups the node itself lives in")?;
    }
    findings.extend(leaks(view, planner, &suspects));
    let unreadable = |suspect: &Suspect| {
        let mount = &planner.tree()[suspect.mount];
        let why = view.why_unreadable(suspect.hierarchy, &mount.root)?;
        Some(Finding::unknown(
            UNREADABLE,
            format!("cannot read the cgroup that {} shows: {why}", mount.point),
        ))
    };
    findings.extend(
        suspects.iter().filter(|suspect| suspect.kind != Kind::Deliberate).find_map(unreadable),
    );
    if findings.iter().all(|finding| finding.severity == Severity::Info) {
        view.whole_table()?;
    }
    Ok(findings)
}

/// The tmpfs of a leaked tree, from which an interrupted run has taken every cgroup mount.
fn is_emptied_tree(view: &View, tree: &Tree, mount: Index) -> bool {
    view.node.live.as_ref().is_some_and(|live| {
        live.unfinished.leaked_trees.iter().any(|other| other.identity() == tree[mount].identity())
    }) && !tree.has_mounts_inside(mount)
}

fn emptied_trees(view: &View, planner: &mut Planner) -> Option<Finding> {
    let tree = planner.tree();
    let emptied: Vec<_> = tree.tops().filter(|&top| is_emptied_tree(view, tree, top)).collect();
    let summary = format!(
        "the empty tmpfs of a leaked cgroup tree is left on {}",
        tree[*emptied.first()?].point
    );
    let unmount = |tmpfs| match planner.removal(tmpfs, Purpose::Leak) {
        Ok(removal) if removal.propagated().iter().all(|&mount| !planner.tree().is_own(mount)) => {
            planner.unmount(&removal, Purpose::Leak)
        }
        Ok(_) => planner.refusal(tmpfs, Purpose::Leak, "another mount would go with it".into()),
        Err(reason) => planner.refusal(tmpfs, Purpose::Leak, reason),
    };
    let actions = emptied.into_iter().map(unmount).collect();
    Some(Wording::with_actions(Finding::warning(EMPTIED_TREE, summary), actions))
}

fn leaks(view: &View, planner: &mut Planner, suspects: &[Suspect]) -> Vec<Finding> {
    let culprits = culprits(view, planner.tree());
    let groups = groups(view, planner.tree(), suspects, &culprits);
    let wording = Wording { view, culprits: &culprits };
    let kubelet_fails = wording.kubelet_fails();
    let is_fatal = |group: &&Group| kubelet_fails && group.is_culprit;
    let with_fate = |fate| groups.iter().filter(move |group| group.fate == fate);

    let (fatal, others): (Vec<_>, Vec<_>) = with_fate(Fate::Goes).partition(is_fatal);
    // The wording needs the tree before any unmount. Refusals come last: one group may remove another.
    let of_fatal = wording.going(planner.tree(), &fatal);
    let of_others = wording.going(planner.tree(), &others);
    let mut sweep = Sweep::new(planner, &groups);
    let (for_fatal, for_others) = (sweep.clear(&fatal), sweep.clear(&others));
    let finish = |finding: Option<_>, mut actions: Vec<_>, groups: &[&Group]| {
        actions.extend(sweep.refusals(groups));
        finding.map(|finding| Wording::with_actions(finding, actions))
    };
    let mut findings =
        vec![finish(of_fatal, for_fatal, &fatal), finish(of_others, for_others, &others)];

    let tree = planner.tree();
    for fate in [Fate::Held, Fate::Undecided, Fate::InUse, Fate::Reported, Fate::Ignored] {
        let left: Vec<_> = with_fate(fate)
            .filter(|group| group.mounts().any(|mount| tree.contains(mount)))
            .collect();
        findings.push(wording.staying(tree, fate, &left));
    }
    findings.push(wording.open_question(tree, &groups));
    findings.into_iter().flatten().collect()
}

fn groups<'a>(
    view: &View,
    tree: &Tree,
    suspects: &'a [Suspect<'a>],
    culprits: &Culprits,
) -> Vec<Group<'a>> {
    let culprits: MountSet = culprits.values().flatten().copied().collect();
    let chunks = || suspects.chunk_by(|one, other| one.group == other.group);
    let judge = Judge::new(view, tree, chunks());
    let group = |suspects: &'a [Suspect]| Group {
        suspects,
        fate: judge.fate(suspects),
        is_culprit: suspects.iter().any(|suspect| culprits.contains(suspect.mount)),
        may_be_in_use: suspects.iter().any(|suspect| judge.running_kubelet_may_use(suspect)),
    };
    let groups: Vec<_> = chunks().map(group).collect();
    if log::log_enabled!(Level::Debug) {
        for (group, suspect) in groups
            .iter()
            .flat_map(|group| group.suspects.iter().map(move |suspect| (group, suspect)))
        {
            let Mount { id, point, root, .. } = &tree[suspect.mount];
            log::debug!("mount {id} on {point} shows {root}, {}: {}", suspect.kind, group.fate);
        }
    }
    groups
}

/// The kubelet creates the pod root through the canonical mount, and looks for it through its pick.
fn culprits(view: &View, tree: &Tree) -> Culprits {
    let validates = view.layout().is_v1()
        && view.settings().ok().is_none_or(|settings| settings.cgroups_per_qos);
    let mut culprits = Culprits::new();
    for (&rule, picks) in view.picks(tree) {
        let misled = view
            .hierarchies
            .validated()
            .filter(|hierarchy| validates && insists_on(view, hierarchy).unwrap_or(true))
            .filter_map(|hierarchy| {
                let picked = picks.of(hierarchy.canonical)?;
                let point = &tree[picked].point;
                let on_top = tree
                    .resolve(point)
                    .filter(|&mount| tree[mount].point == *point && tree[mount].is_cgroup());
                (hierarchy.cgroup_at(tree, point)
                    != hierarchy.cgroup_at(tree, &hierarchy.mount.point))
                .then_some(on_top.unwrap_or(picked))
            });
        culprits.insert(rule, misled.collect());
    }
    culprits
}
