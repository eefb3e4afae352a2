use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::view::{Kubelet, View};
use crate::facts::{Live, Need};
use crate::model::cgroups::names::{CgroupName, Driver};
use crate::model::cgroups::{Layout, UNIFIED};
use crate::model::kubelet::Complaint;
use crate::model::kubelet::settings::POD_ROOT_KEYS;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Action, Cause, Finding, Step};

pub const CHECK: Check = Check {
    id: "cpuset",
    title: "No unit asks systemd for the cpuset controller",
    explanation: "\
On cgroup v2 with the systemd driver, the kubelet exits with one of:

    failed to initialize top level QOS containers: root container [kubepods] doesn't exist
    cgroup [\"kubepods\"] has some missing controllers: cpuset

It enables cpuset for the pod root by itself, then gives that slice a CPU weight. systemd enables
cpu for that, and turns off each controller that no unit asks for. Usually the runtime's unit asks,
with `Delegate=yes`. Kubelets 1.22 to 1.31 have this fault (kubernetes issue 122955), and later
ones with `cpuManagerPolicy: static`.

Where cpu is on already it is a warning: the kubelet starts on systemd 252, but is reported to fail
again and again elsewhere.

`fix` starts an empty slice, `kubelet_guard.slice`, that asks for cpuset until the next boot.",
    causes: &[UNASKED],
    sign: Some("on cgroup v2, /sys/fs/cgroup/cgroup.subtree_control lacks cpuset"),
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const UNASKED: Cause = Cause::new("cpuset-not-delegated")
    .resting_on(POD_ROOT_KEYS)
    .explaining(&[Complaint::NoPodRoot, Complaint::MissingCpuset]);

/// An older systemd neither enables nor disables it.
const FIRST_RELEASE_WITH_CPUSET: u32 = 244;

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let pods = view.pods().filter(|_| view.layout() == Layout::V2);
    pods.map_or(Vec::new(), |pods| vec![Need::Cgroup(pods.cgroup_root), Need::Scopes])
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    let unified = view.hierarchies.with(UNIFIED).filter(|_| view.layout() == Layout::V2);
    let Some(unified) = unified.filter(|_| may_lack_it_at_the_start(live)) else {
        return Ok(Vec::new());
    };
    let Kubelet { settings, driver: Driver::Systemd, pods: Some(pods) } = view.kubelet()? else {
        return Ok(Vec::new());
    };
    let has = |controllers: &[String], name: &str| {
        controllers.iter().any(|controller| controller == name)
    };
    let (top, root) =
        (view.cgroup(unified, &BytePath::root())?, view.cgroup(unified, &pods.cgroup_root)?);
    if !root.exists
        || !has(&top.controllers, "cpuset")
        || has(&root.enabled, "cpuset")
        || !view.by_version("whether the kubelet loses cpuset", |kubelet| {
            kubelet.loses_cpuset(settings)
        })?
    {
        return Ok(Vec::new());
    }
    let cause =
        format!("no unit in {} asks systemd for cpuset", unified.directory(&pods.cgroup_root));
    let finding = match has(&root.enabled, "cpu") || !has(&top.controllers, "cpu") {
        true => Finding::warning(UNASKED, format!("the kubelet may not start: {cause}")),
        false => Finding::error(UNASKED, format!("the kubelet would not start: {cause}")),
    };
    let slice = CgroupName::from_slashes(&settings.cgroup_root)
        .child("kubelet-guard")
        .path(Driver::Systemd);
    let step = slice.map(|path| Step::keep_cpuset(BytePath::new(path.name()).to_string()));
    let finding = finding
        .detail("systemd turns it off again after the kubelet has enabled it for the pod root.")
        .remedy("`kubelet-guard fix` keeps it on until the next boot.")
        .prevention("To keep it on without the guard, give Delegate=yes to the unit of the runtime or the kubelet, inside the cgroup root.");
    Ok(vec![finding.actions(step.map(Action::planned).into_iter().collect())])
}

/// A runtime or a kubelet that has yet to start may bring the controller along.
fn may_lack_it_at_the_start(live: &Live) -> bool {
    let is_managed = live.systemd.as_ref().is_some_and(|systemd| {
        systemd.release.is_none_or(|release| release >= FIRST_RELEASE_WITH_CPUSET)
    });
    let is_delegated = live
        .unit
        .known()
        .is_some_and(|found| found.as_ref().is_some_and(|unit| unit.delegates_cpuset));
    is_managed && !is_delegated && !live.runtime.is_silent
}
