use super::support::{Planner, Required};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::cgroups::Layout;
use crate::model::cgroups::names::{CgroupName, Driver, PodTree};
use crate::model::kubelet::Complaint;
use crate::model::kubelet::settings::POD_ROOT_KEYS;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Action, Cause, Finding, Step};

pub const CHECK: Check = Check {
    id: "cgroup-root",
    title: "The cgroup root or the pod root is missing",
    explanation: "\
The kubelet exits with one of:

    invalid configuration: cgroup-root [\"NAME\"] doesn't exist
    invalid configuration: cgroup [\"NAME\"] has some missing paths
    invalid configuration: could not read controllers for cgroup [\"NAME\"]
    root container [kubepods] doesn't exist

With `cgroupsPerQOS` on, `cgroupRoot` must exist before the kubelet starts: on v1 in each mounted
hierarchy of cpu, cpuacct, cpuset, memory, pids, hugetlb and systemd. The systemd driver reads
`/kubelet` as `/kubelet.slice`, and `/kubelet.slice` as `/kubelet.slice.slice`, which the guard never
creates. The kubelet creates `kubepods` inside the root, so a node without one is healthy.

`fix` creates a missing root, with cpuset's CPUs and memory nodes on v1 and the needed controllers
on v2; a slice is started through systemd. It refuses while pods run under another root, because a
mistyped `cgroupRoot` only stops the kubelet, but one that exists makes it kill every pod.

`fix` creates the pod root only where the kubelet cannot: with the systemd driver on hybrid, when the
slice is active but has lost its directory in the systemd hierarchy.",
    causes: &[INVALID, MISSING, NO_POD_ROOT],
    sign: Some("the configuration sets cgroupRoot"),
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const INVALID: Cause = Cause::new("cgroup-root-invalid")
    .resting_on(POD_ROOT_KEYS)
    .explaining(&[Complaint::InvalidCgroupRoot]);
const MISSING: Cause = Cause::new("cgroup-root-missing")
    .resting_on(POD_ROOT_KEYS)
    .explaining(&[Complaint::InvalidCgroupRoot, Complaint::MissingCgroupPaths]);
const NO_POD_ROOT: Cause = Cause::new("pod-root-missing").resting_on(POD_ROOT_KEYS).explaining(&[
    Complaint::NoPodRoot,
    Complaint::MissingCgroupPaths,
    Complaint::PodCgroups,
]);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let Some(pods) = view.pods() else { return Vec::new() };
    let mut needs = Required::needs_of_the_root(&pods);
    if lacks_pod_slice_directory(view, &pods) {
        needs.push(Need::PodSlice(BytePath::new(pods.pod_root.name()).to_string()));
    }
    needs
}

/// On pure v1, systemd makes the directory again.
fn lacks_pod_slice_directory(view: &View, pods: &PodTree) -> bool {
    let named = view.hierarchies.with("systemd").filter(|_| view.layout() == Layout::Hybrid);
    view.kubelet().is_ok_and(|kubelet| kubelet.driver == Driver::Systemd)
        && named.is_some_and(|hierarchy| {
            view.cgroup(hierarchy, &pods.pod_root).is_ok_and(|cgroup| !cgroup.exists)
        })
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    view.live()?;
    let kubelet = view.kubelet()?;
    let configured = &kubelet.settings.cgroup_root;
    let finding = match &kubelet.pods {
        Some(pods) => match missing_root(view, pods, kubelet.driver, configured)? {
            None => pod_root_beyond_the_kubelet(view, pods)?,
            missing => missing,
        },
        None => kubelet.settings.cgroups_per_qos.then(|| {
            Finding::error(
                INVALID,
                format!("the kubelet would panic: cgroupRoot {configured:?} makes no slice name"),
            )
            .remedy("Remove the trailing or doubled slash from cgroupRoot.")
        }),
    };
    if finding.is_none() && view.layout() != Layout::V2 {
        view.whole_table()?;
    }
    Ok(finding.into_iter().collect())
}

fn missing_root(
    view: &View,
    pods: &PodTree,
    driver: Driver,
    configured: &str,
) -> Result<Option<Finding>, Unknown> {
    let root = Required { view, cgroup: pods.cgroup_root.clone(), driver };
    let missing = root.missing_in()?;
    if missing.is_empty() {
        return Ok(None);
    }
    if driver == Driver::Systemd && configured.ends_with(".slice") {
        return Ok(Some(named_as_a_slice(configured, &root.cgroup)));
    }
    let actions = root.unless_pods_run_elsewhere(root.creation()?)?;
    let elsewhere = view.live()?.cgroups.other_pod_roots.known().map_or(&[][..], Vec::as_slice);
    let mut summary =
        format!("the kubelet would not start: its cgroup root {} does not exist", root.cgroup);
    let remedy = if !elsewhere.is_empty() {
        summary += &format!(", and pods run under {}", list(elsewhere));
        "Correct cgroupRoot or the driver. To move the pods on purpose, drain the node first."
    } else if actions.iter().all(Action::is_planned) {
        "`kubelet-guard fix` creates it."
    } else {
        "Correct cgroupRoot, or create the cgroup before the kubelet starts."
    };
    let hierarchies = list(missing.iter().map(|hierarchy| &hierarchy.mount.point));
    let finding = Finding::error(MISSING, summary).detail(format!(
        "cgroupRoot is {configured:?} and the driver {driver}; it is missing in {hierarchies}."
    ));
    Ok(Some(finding.remedy(remedy).actions(actions)))
}

/// The kubelet adds `.slice` itself. Nobody wants the cgroup that comes of it, so it is not created.
fn named_as_a_slice(configured: &str, cgroup: &BytePath) -> Finding {
    let meant = CgroupName::parse(configured, Driver::Systemd)
        .path(Driver::Cgroupfs)
        .unwrap_or_else(BytePath::root);
    Finding::error(INVALID, format!("the kubelet would not start: it reads cgroupRoot {configured:?} as {cgroup}, which does not exist"))
        .detail("The systemd driver makes a slice of each component of cgroupRoot.")
        .remedy(format!("Set cgroupRoot: {meant}, which means that slice."))
}

fn pod_root_beyond_the_kubelet(view: &View, pods: &PodTree) -> Result<Option<Finding>, Unknown> {
    let pod_root = &pods.pod_root;
    for hierarchy in view.hierarchies.validated() {
        if view.cgroup(hierarchy, pod_root)?.exists {
            continue;
        }
        let directory = hierarchy.directory(pod_root);
        let finding = Finding::error(
            NO_POD_ROOT,
            format!("the kubelet would not start: it cannot create {directory}"),
        );
        if hierarchy.subsystems == ["systemd"]
            && lacks_pod_slice_directory(view, pods)
            && *known(
                &view.live()?.cgroups.pod_slice_is_active,
                "whether the pods' slice is active",
            )?
        {
            let hierarchy = hierarchy.mount.point.clone();
            let creation = Action::planned(Step::create_cgroup(hierarchy, pod_root.clone()));
            let finding = finding
                .detail(
                    "The slice is active, so the kubelet leaves it to systemd, which does nothing.",
                )
                .remedy("`kubelet-guard fix` creates it.");
            return Ok(Some(finding.actions(vec![creation])));
        }
        let by_systemd =
            view.kubelet()?.driver == Driver::Systemd && !hierarchy.subsystems.contains(&"cpuset");
        if hierarchy.mount.flags.read_only && !by_systemd {
            let finding = finding.detail(format!("{} is mounted read-only.", hierarchy.mount.point)).remedy(
                "Mount it read-write; in a container, `kubelet-guard create --remount-rw kubepods` does.",
            );
            return Ok(Some(finding));
        }
    }
    Ok(None)
}
