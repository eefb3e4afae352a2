use super::support::{Planner, Required};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::{Kubelet, View};
use crate::facts::{Live, Need};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Hierarchy, Layout};
use crate::model::kubelet::Complaint;
use crate::model::kubelet::settings::POD_ROOT_KEYS;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Action, Cause, Finding, Severity};

pub const CHECK: Check = Check {
    id: "cgroup-controllers",
    title: "A controller that the kubelet needs is missing or not enabled",
    explanation: "\
The kubelet exits with one of:

    system validation failed - Following Cgroup subsystem not mounted: [memory]
    cgroup [\"kubepods\"] has some missing controllers: cpuset
    root container [kubepods] doesn't exist

On v1 it needs cpu, cpuacct, cpuset and memory, and before 1.22 pids. On v2 it starts without
cpu or memory, but its pods suffer; and each of those, cpuset, hugetlb and pids that the top cgroup
has must reach `cgroupRoot` and the pod root.

The finding names the cause: the kernel's build or command line, a hierarchy that is
not mounted, a nested node that was not given the controller or whose top cgroup has processes,
or real-time processes that keep cpu from being enabled.

The kubelet enables controllers for the pod root by itself, but not for `cgroupRoot`. `fix` does
that where it lasts: systemd takes back what none of its units needs, so under the systemd driver
the guard does it only just before the kubelet starts. It refuses while pods run under another root.",
    causes: &[NO_HIERARCHY, MISSING, OCCUPIED, REALTIME, WITHHELD],
    sign: Some("a controller is missing from /proc/cgroups or /sys/fs/cgroup/cgroup.controllers"),
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const NO_HIERARCHY: Cause =
    Cause::new("no-cgroup-hierarchy").explaining(&[Complaint::MissingController]);
const MISSING: Cause = Cause::new("controller-missing").explaining(&[
    Complaint::MissingController,
    Complaint::NoPodRoot,
    Complaint::PodCgroups,
]);
const OCCUPIED: Cause = Cause::new("cgroup-has-processes").explaining(&[
    Complaint::MissingController,
    Complaint::NoPodRoot,
    Complaint::PodCgroups,
]);
const REALTIME: Cause = Cause::new("realtime-blocks-cpu").explaining(&[
    Complaint::MissingController,
    Complaint::NoPodRoot,
    Complaint::PodCgroups,
]);
const WITHHELD: Cause = Cause::new("controller-not-enabled")
    .resting_on(POD_ROOT_KEYS)
    .explaining(&[Complaint::MissingController]);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let mut needs = vec![Need::Cgroup(BytePath::root())];
    needs.extend(view.pods().iter().flat_map(Required::needs_of_the_root));
    if is_cpu_off_at_the_top(view) && (view.pods().is_some() || view.settings().is_err()) {
        needs.push(Need::RealtimeProcesses);
    }
    needs
}

fn is_cpu_off_at_the_top(view: &View) -> bool {
    let unified = view.hierarchies.of_the_kubelet().next().filter(|_| view.layout() == Layout::V2);
    let has_cpu = |controllers: &[String]| controllers.iter().any(|controller| controller == "cpu");
    let top = unified.and_then(|hierarchy| view.cgroup(hierarchy, &BytePath::root()).ok());
    top.is_some_and(|top| has_cpu(&top.controllers) && !has_cpu(&top.enabled))
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let live = match view.live() {
        Ok(live) => live,
        Err(unknown) => {
            return absent_from_a_saved_table(view, planner.tree())
                .map(|finding| vec![finding])
                .ok_or(unknown);
        }
    };
    view.whole_table()?;
    let finding = match view.hierarchies.of_the_kubelet().next() {
        None => Some(
            Finding::error(
                NO_HIERARCHY,
                "the kubelet would not start: no cgroup hierarchy is mounted",
            )
            .remedy("Mount /sys/fs/cgroup; a container needs the host's, or one of its own."),
        ),
        Some(unified) if view.layout() == Layout::V2 => on_v2(view, live, unified)?,
        Some(_) => on_v1(view, live)?,
    };
    Ok(finding.into_iter().collect())
}

fn unmounted_on_v1(view: &View) -> Vec<&'static str> {
    let needed = ["cpu", "cpuacct", "cpuset", "memory"].into_iter();
    needed.filter(|name| view.hierarchies.with(name).is_none()).collect()
}

fn absent_from_a_saved_table(view: &View, tree: &Tree) -> Option<Finding> {
    let missing = unmounted_on_v1(view);
    let is_whole = tree.is_whole() && !view.node.table.has_omissions;
    (is_whole && view.layout().is_v1() && !missing.is_empty()).then(|| {
        Finding::error(MISSING, format!("the kubelet would not start: it lacks the cgroup controller {}", list(missing)))
            .detail("The table seems whole, and has no such hierarchy.")
            .remedy("`kubelet-guard check` on the node names the cause, such as cgroup_disable= on the kernel's command line.")
    })
}

fn on_v1(view: &View, live: &Live) -> Result<Option<Finding>, Unknown> {
    let mut missing = unmounted_on_v1(view);
    let mut is_fatal = true;
    if missing.is_empty()
        && view.hierarchies.with("pids").is_none()
        && !view.settings()?.ignores_pids
        && let Some(pods) = view.kubelet()?.pods
        && view.by_version("whether the kubelet needs the pids controller", |kubelet| {
            kubelet.needs_v1_pids
        })?
    {
        missing.push("pids");
        // It can create its cgroups without pids, but not update ones that exist.
        is_fatal = Required { view, cgroup: pods.pod_root, driver: view.kubelet()?.driver }
            .missing_in()?
            .is_empty();
    }
    let (severity, effect) = if is_fatal {
        (Severity::Error, "start")
    } else {
        (Severity::Warning, "start a second time")
    };
    Ok((!missing.is_empty()).then(|| {
        Finding::new(
            MISSING,
            severity,
            format!(
                "the kubelet would not {effect}: it lacks the cgroup controller {}",
                list(&missing)
            ),
        )
        .remedy(causes(
            live,
            &missing,
            Layout::V1,
            "is not mounted; mount it under /sys/fs/cgroup",
        ))
    }))
}

fn on_v2(view: &View, live: &Live, unified: &Hierarchy) -> Result<Option<Finding>, Unknown> {
    let absent = absent_on_v2(view, live, unified)?;
    let kubelet = match view.kubelet() {
        Ok(kubelet) => kubelet,
        Err(_) if absent.is_some() => return Ok(absent),
        // Whatever the flags, the pod root lies below the top.
        Err(_) if view.settings().is_err() && view.confirm_has_a_kubelet().is_ok() => {
            let pod_root =
                Required { view, cgroup: BytePath::new("/kubepods"), driver: Driver::Cgroupfs };
            return blocked_above_the_pod_root(view, unified, &pod_root);
        }
        Err(unknown) => return Err(unknown),
    };
    let Some(pods) = &kubelet.pods else { return Ok(absent) };
    let pod_root = Required { view, cgroup: pods.pod_root.clone(), driver: kubelet.driver };
    let blocked = blocked_above_the_pod_root(view, unified, &pod_root)?;
    Ok(blocked.or(withheld_from_the_root(view, unified, &kubelet, pods)?).or(absent))
}

/// On v2 the kubelet asks only for controllers that the top cgroup has, so it starts. k3s and RKE2 exit.
fn absent_on_v2(view: &View, live: &Live, unified: &Hierarchy) -> Result<Option<Finding>, Unknown> {
    let launcher = live.launch.as_ref().and_then(|launch| launch.launcher.as_deref());
    let strict_launcher = launcher.filter(|name| matches!(*name, "k3s" | "rke2"));
    let wanted: &[_] = if strict_launcher.is_some() {
        &["cpu", "cpuset", "memory", "pids"]
    } else {
        &["cpu", "memory"]
    };
    let available = &view.cgroup(unified, &BytePath::root())?.controllers;
    let missing: Vec<_> = wanted
        .iter()
        .copied()
        .filter(|controller| !available.iter().any(|has| has == controller))
        .collect();
    let otherwise = match missing.iter().any(|name| view.hierarchies.with(name).is_some()) {
        true => "is bound to a v1 hierarchy; unmount that",
        false => {
            "is not delegated to this node; enable it in the cgroup above, as Delegate=yes does"
        }
    };
    Ok((!missing.is_empty()).then(|| {
        let lack = format!("the node lacks the cgroup controller {}", list(&missing));
        match strict_launcher {
            Some(launcher) => {
                Finding::error(MISSING, format!("{launcher} would not start: {lack}"))
            }
            None => Finding::warning(MISSING, lack)
                .detail("Pods get no such limits, or do not start at all."),
        }
        .remedy(causes(live, &missing, Layout::V2, otherwise))
    }))
}

/// `otherwise` is the cause for a controller that the kernel has and has not disabled.
fn causes(live: &Live, missing: &[&str], layout: Layout, otherwise: &str) -> String {
    let (parameters, built_in) =
        match (live.kernel.cgroup_parameters.get(), live.kernel.controllers.get()) {
            (Ok(parameters), Ok(built_in)) => (parameters, built_in),
            (Err(why), _) | (_, Err(why)) => return format!("The cause is not known: {why}."),
        };
    let cause = |name: &&str| {
        let names_it = |parameter: &&String| {
            let (key, names) = parameter.split_once('=').unwrap_or_default();
            names
                .split(',')
                .any(|listed| listed == *name || key == "cgroup_no_v1" && listed == "all")
                && (key == "cgroup_disable" || key == "cgroup_no_v1" && layout.is_v1())
        };
        let enabling = format!("cgroup_enable={name}");
        match (parameters.iter().find(names_it), built_in.get(*name)) {
            (_, Some(false)) if parameters.contains(&enabling) => format!(
                "{name} stays off although the kernel's command line asks for it; install a kernel that turns it on"
            ),
            (Some(parameter), _) if parameter == "cgroup_disable=memory" => format!(
                "{name} is turned off by {parameter} on the kernel's command line; remove that and reboot. \
                 A Raspberry Pi's firmware adds it, so there add {enabling} instead"
            ),
            (Some(parameter), _) => format!(
                "{name} is turned off by {parameter} on the kernel's command line; remove that and reboot"
            ),
            (None, Some(false)) => {
                format!("{name} is off by default in this kernel; boot with {enabling}")
            }
            (None, Some(true)) => format!("{name} {otherwise}"),
            (None, None) => format!(
                "{name} is not in /proc/cgroups; the kernel is built without it, or it {otherwise}"
            ),
        }
    };
    missing.iter().map(cause).collect::<Vec<_>>().join(". ") + "."
}

/// The kubelet enables what it needs on the way to the pod root, unless the kernel refuses.
fn blocked_above_the_pod_root(
    view: &View,
    unified: &Hierarchy,
    pod_root: &Required,
) -> Result<Option<Finding>, Unknown> {
    for ancestor in pod_root.ancestors() {
        let withheld = pod_root.withheld_by(&ancestor)?;
        if view.cgroup(unified, &ancestor)?.is_occupied
            && withheld.iter().any(|controller| controller == "memory")
        {
            let directory = unified.directory(&ancestor);
            let finding = Finding::error(OCCUPIED, format!("the kubelet would not start: {directory} cannot enable {}", list(withheld)))
                .detail("It has processes of its own, and cgroup v2 lets such a cgroup hand no controller down.")
                .remedy("Have the entrypoint move its processes to a child cgroup first, or use the host's cgroup namespace.");
            return Ok(Some(finding));
        }
    }
    if !is_cpu_off_at_the_top(view) {
        return Ok(None);
    }
    let cgroups = &view.live()?.cgroups;
    // A kubelet has run on this node, and every kubelet tries to enable cpu.
    if cgroups.realtime_processes.known().is_none()
        && view.cgroup(unified, &pod_root.cgroup).is_ok_and(|cgroup| cgroup.exists)
    {
        let finding = Finding::warning(REALTIME, format!("the cpu controller could not be enabled for {}", pod_root.cgroup))
            .detail("Real-time threads outside the top cgroup keep it off, on a kernel with CONFIG_RT_GROUP_SCHED.")
            .remedy("`ps -eLo pid,rtprio,comm` shows them. Stop them until the kubelet has started.");
        return Ok(Some(finding));
    }
    let realtime = known(&cgroups.realtime_processes, "whether real-time processes run")?;
    let processes = list(realtime);
    match cgroups.realtime_groups {
        _ if realtime.is_empty() => Ok(None),
        Some(false) => Ok(None),
        Some(true) => Ok(Some(
            Finding::error(REALTIME, "the kubelet would not start: real-time processes keep the cpu controller from being enabled")
                .detail(format!("The kernel has CONFIG_RT_GROUP_SCHED, and these run outside the top cgroup: {processes}."))
                .remedy("Stop them until the kubelet has started, or run them without real-time scheduling."),
        )),
        None => Err(Unknown::because(format!(
            "if the kernel has CONFIG_RT_GROUP_SCHED, the real-time {processes} keep the kubelet from enabling the cpu controller"
        ))),
    }
}

fn withheld_from_the_root(
    view: &View,
    unified: &Hierarchy,
    kubelet: &Kubelet,
    pods: &PodTree,
) -> Result<Option<Finding>, Unknown> {
    let root = Required { view, cgroup: pods.cgroup_root.clone(), driver: kubelet.driver };
    let lacking = root.lacking_controllers()?;
    // A root that is missing altogether is `cgroup-root`'s to report.
    if lacking.is_empty() || !view.cgroup(unified, &root.cgroup)?.exists {
        return Ok(None);
    }
    let actions = root.unless_pods_run_elsewhere(root.lasting_enabling()?)?;
    let remedy = match actions.iter().all(Action::is_planned) {
        true => "`kubelet-guard fix` enables them.",
        false => {
            "Check cgroupRoot. If it is correct, run the kubelet in that slice with Delegate=yes, or with the drop-in."
        }
    };
    let summary = format!(
        "the kubelet would not start: its cgroup root {} lacks {}",
        root.cgroup,
        list(lacking)
    );
    Ok(Some(Finding::error(WITHHELD, summary).remedy(remedy).actions(actions)))
}
