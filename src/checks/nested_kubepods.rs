use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::{Kubelet, View};
use crate::facts::{Cgroup, Need};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Layout, orphans};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Action, Cause, Finding, Severity, Step};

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

Where the flags are hidden, or may be stale, a stray is harm if pods run in slices beside it.

With the cgroupfs driver and a `cgroupRoot` of /kubepods.slice that path is the real pod root. It
stays, with a warning.",
    causes: &[STRAY, CREATES_A_STRAY, POD_ROOT_IN_A_SLICE],
    sign: None,
    runs: Runs::AtEveryGlance,
    repairs: true,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const STRAY: Cause = Cause::new("stray-cgroup").explaining(&[Complaint::OrphanedPodCgroup]);
const CREATES_A_STRAY: Cause =
    Cause::new("setting-creates-stray").explaining(&[Complaint::OrphanedPodCgroup]);
const POD_ROOT_IN_A_SLICE: Cause = Cause::new("pod-root-in-slice");

const WOULD_KILL: &str = "the kubelet would take it for an orphaned pod and kill every pod";

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let mut needs: Vec<_> =
        (!is_sure_of_the_pod_root(view)).then_some(Need::RootsWithSlices).into_iter().collect();
    for pods in configured_slices(view).into_iter().chain(running_slices(view)) {
        needs.extend([Need::Cgroup(BytePath::root()), Need::Strays(pods)]);
    }
    needs
}

fn is_sure_of_the_pod_root(view: &View) -> bool {
    view.kubelet().is_ok_and(|kubelet| {
        !kubelet.settings.is_stale("cgroupDriver") && !kubelet.settings.is_stale("cgroupRoot")
    })
}

fn configured_slices(view: &View) -> Option<PodTree> {
    view.kubelet().ok().filter(|kubelet| kubelet.driver == Driver::Systemd)?.pods
}

/// Without flags that can be trusted, the running pods show the driver and the root.
fn running_slices(view: &View) -> Vec<PodTree> {
    let roots = view
        .live()
        .ok()
        .filter(|_| !is_sure_of_the_pod_root(view))
        .and_then(|live| live.cgroups.roots_with_slices.known());
    roots.into_iter().flatten().filter_map(|root| PodTree::new(root, Driver::Systemd)).collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    let running = running_slices(view);
    let mut findings = Vec::new();
    for pods in &running {
        findings.extend(strays(view, pods)?);
    }
    let kubelet = match view.kubelet() {
        Err(unknown) if running.is_empty() => return Err(unknown),
        kubelet => kubelet.ok(),
    };
    match kubelet.as_ref().and_then(|kubelet| Some((kubelet, kubelet.pods.as_ref()?))) {
        Some((kubelet, pods)) if kubelet.driver == Driver::Systemd => {
            findings.extend(settings_that_create_one(kubelet, pods));
            let stray = if running.contains(pods) { None } else { strays(view, pods)? };
            findings.extend(stray.map(|finding| {
                if is_sure_of_the_pod_root(view) { finding } else { without_pods(finding) }
            }));
        }
        Some((_, pods)) => findings.extend(pod_root_in_a_slice(pods)),
        None => {}
    }
    // Harm that is seen stands, whatever else could not be read.
    if !running.is_empty() || configured_slices(view).is_some() {
        findings.extend(confirm_all_were_seen(view).err().map(Finding::from));
    }
    if !is_sure_of_the_pod_root(view) {
        findings.extend(
            known(&live.cgroups.roots_with_slices, "whether pods run in slices")
                .err()
                .map(Finding::from),
        );
    }
    Ok(findings)
}

/// Settings that may be stale hold no kubelet back.
fn without_pods(stray: Finding) -> Finding {
    Finding { harm: false, severity: Severity::Warning, ..stray }
        .detail("No pod runs under it now.")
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
            if let Some(stray) =
                cgroup.filter(|cgroup| seen.exists && orphans::is_fatal(cgroup, pods))
            {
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
    let finding = Finding::harm(STRAY, format!("{first} is a stray cgroup: {WOULD_KILL}"))
        .prevention(
            "If an entrypoint's mkdir loop makes it, use `kubelet-guard create kubepods` instead.",
        );
    Ok(Some(finding.about(pods.pod_root.to_string()).remedy(remedy).actions(actions)))
}

fn removal(path: BytePath, stray: &Cgroup) -> Action {
    let action = Action::planned(Step::remove_cgroup(path));
    match (stray.populated, stray.has_children) {
        (Some(false), false) => action,
        (Some(true), _) => match stray.process {
            Some(pid) => action.refused(format!("it has processes, such as process {pid}")),
            None => action.refused("it has processes"),
        },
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
            let stray =
                path.descent().map(BytePath::new).find(|path| orphans::is_fatal(path, pods))?;
            let report = if settings.is_stale(key) { Finding::warning } else { Finding::harm };
            let finding =
                report(CREATES_A_STRAY, format!("{key} would create {stray}: {WOULD_KILL}"))
                    .about(key);
            Some(finding.remedy(format!("Set {key} to a cgroup outside {}.", pods.pod_root)))
        })
        .collect()
}

fn pod_root_in_a_slice(pods: &PodTree) -> Option<Finding> {
    (pods.cgroup_root.name() == b"kubepods.slice").then(|| {
        Finding::warning(
            POD_ROOT_IN_A_SLICE,
            format!("the pod root is {}, a name that belongs to systemd", pods.pod_root),
        )
        .detail("With the cgroupfs driver this is the real pod root, so it stays.")
        .detail("A kubelet with the systemd driver would take it for an orphaned pod.")
        .remedy("Drain the node before changing the driver or cgroupRoot.")
    })
}
