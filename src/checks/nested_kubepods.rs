use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::{Kubelet, Unknown, View, known};
use crate::facts::{Cgroup, Need};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Layout, orphans};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Action, Finding, Step};

pub const CHECK: Check = Check {
    id: "nested-kubepods",
    title: "A stray cgroup makes the kubelet kill every pod",
    explanation: "\
All pods restart when the kubelet does. At verbosity 3 it logs:

    Orphaned pod found, removing pod cgroups

With the systemd driver, the kubelet takes a directory `kubepods` inside `kubepods.slice` for an
orphaned pod whose cgroup is the pod root itself, and destroys that. Entrypoints that make
`kubepods` in every directory of /sys/fs/cgroup create it on cgroup v2.

`fix` removes the stray, and any other directory that the kubelet would read as its pod root. One
that has processes or children stays, and the kubelet is held back. So is a kubelet whose
`kubeletCgroups` or `systemCgroups` would create a stray; it makes the latter as soon as it sees a
process in the top cgroup.

With the cgroupfs driver and a `cgroupRoot` of /kubepods.slice that path is the real pod root. It
stays, with a warning.",
    symptoms: &["Orphaned pod found, removing pod cgroups"],
    needs,
    judge,
};

const WOULD_KILL: &str = "the kubelet would take it for an orphaned pod and kill every pod";

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    match view.kubelet() {
        Ok(Kubelet { driver: Driver::Systemd, pods: Some(pods), .. }) => {
            vec![Need::Cgroup(BytePath::root()), Need::Strays(pods)]
        }
        _ => Vec::new(),
    }
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    view.live()?;
    let kubelet = view.kubelet()?;
    let Some(pods) = &kubelet.pods else { return Ok(Vec::new()) };
    if kubelet.driver == Driver::Cgroupfs {
        return Ok(pod_root_in_a_slice(pods).into_iter().collect());
    }
    let mut findings = settings_that_create_one(&kubelet, pods);
    // Harm that is seen stands, whatever else could not be read.
    findings.extend(strays(view, pods)?);
    findings.extend(confirm_all_were_seen(view).err().map(Finding::from));
    Ok(findings)
}

fn confirm_all_were_seen(view: &View) -> Result<(), Unknown> {
    if view.layout() != Layout::V2 {
        view.whole_table()?;
    }
    for hierarchy in view.hierarchies.of_the_kubelet() {
        view.cgroup(hierarchy, &BytePath::root())?;
    }
    known(&view.live()?.cgroups.strays_listed, "whether the pod root has a stray").copied()
}

fn strays(view: &View, pods: &PodTree) -> Result<Option<Finding>, Unknown> {
    let mut actions = Vec::new();
    for hierarchy in view.hierarchies.of_the_kubelet() {
        for (path, seen) in view.seen(hierarchy)? {
            let cgroup = path.below(&hierarchy.mount.root).map(BytePath::new);
            if let Some(stray) = cgroup.filter(|it| seen.exists && orphans::is_fatal(it, pods)) {
                actions.push(removal(hierarchy.directory(&stray), seen));
            }
        }
    }
    let Some(first) = actions.first().and_then(|action| action.step.path()) else {
        return Ok(None);
    };
    let remedy = if actions.iter().all(Action::is_planned) {
        "`kubelet-guard fix` removes it."
    } else {
        "Stop or move what is inside it and remove it with rmdir, then start the kubelet."
    };
    let finding = Finding::harm(format!("{first} is a stray cgroup: {WOULD_KILL}")).prevention(
        "If an entrypoint's mkdir loop makes it, use `kubelet-guard create kubepods` instead.",
    );
    Ok(Some(finding.about("stray").remedy(remedy).actions(actions)))
}

fn removal(path: BytePath, stray: &Cgroup) -> Action {
    let action = Action::planned(Step::RemoveCgroup { path });
    match (stray.populated, stray.has_children) {
        (Some(false), false) => action,
        (Some(true), _) => action.refused("it has processes"),
        (_, true) => action.refused("it has child cgroups"),
        (None, _) => action.refused("whether it has processes could not be read"),
    }
}

/// The kubelet makes these two as literal paths, after the guard has run.
fn settings_that_create_one(kubelet: &Kubelet, pods: &PodTree) -> Vec<Finding> {
    let settings = kubelet.settings;
    [("kubeletCgroups", &settings.kubelet_cgroups), ("systemCgroups", &settings.system_cgroups)]
        .into_iter()
        .filter_map(|(key, value)| {
            let path = BytePath::cleaned(value);
            let stray = path.descent().map(BytePath::new).find(|it| orphans::is_fatal(it, pods))?;
            let finding = Finding::harm(format!("{key} would create {stray}: {WOULD_KILL}"));
            Some(finding.remedy(format!("Set {key} to a cgroup outside {}.", pods.pod_root)))
        })
        .collect()
}

fn pod_root_in_a_slice(pods: &PodTree) -> Option<Finding> {
    (pods.cgroup_root.name() == b"kubepods.slice").then(|| {
        Finding::warning(format!(
            "the pod root is {}, a name that belongs to systemd",
            pods.pod_root
        ))
        .detail("With the cgroupfs driver this is the real pod root, so it stays.")
        .detail("A kubelet with the systemd driver would take it for an orphaned pod.")
        .remedy("Drain the node before changing the driver or cgroupRoot.")
    })
}
