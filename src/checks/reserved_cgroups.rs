use super::support::{Planner, Required};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::{Kubelet, View};
use crate::facts::Need;
use crate::model::cgroups::names::{CgroupName, Driver, PodTree};
use crate::model::kubelet::{Complaint, Reserved};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Cure, Finding};

pub const CHECK: Check = Check {
    id: "reserved-cgroups",
    title: "An enforced reserved cgroup is missing",
    explanation: "\
The kubelet exits with:

    Failed to enforce Kube Reserved Cgroup Limits on \"NAME\"

or the same for `System Reserved`. A cgroup that `enforceNodeAllocatable` names must exist, with
the controllers that the kubelet needs. On v1, systemd never makes a slice in the cpuset and
hugetlb hierarchies, so even /system.slice is missing there.

The systemd driver reads only the last component of the name: `/kube-reserved` means
/kube.slice/kube-reserved.slice, and `/system.slice/kubelet.service` means /kubelet.service.slice.

`fix --create-reserved` creates the cgroup. That is not the default, because the kubelet then
limits it: an empty cgroup reserves nothing, and a limit on a busy one can kill its services.",
    causes: &[UNUSABLE, LEFT_TO_DOCKERSHIM],
    sign: None,
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const UNUSABLE: Cause = Cause::new("reserved-cgroup-unusable")
    .resting_on(&[
        "cgroupDriver",
        "enforceNodeAllocatable",
        "kubeReservedCgroup",
        "systemReservedCgroup",
    ])
    .explaining(&[Complaint::ReservedCgroup])
    .cured_by(Cure::Guard);
const LEFT_TO_DOCKERSHIM: Cause = Cause::new("reserved-cgroup-left-to-dockershim");

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let Ok(Kubelet { settings, driver, pods: Some(pods) }) = view.kubelet() else {
        return Vec::new();
    };
    let path = |reserved: &Reserved| CgroupName::parse(&reserved.cgroup, driver).path(driver);
    let mut needs: Vec<_> = settings.reserved.iter().filter_map(path).map(Need::Cgroup).collect();
    if !needs.is_empty() {
        needs.extend(Required::needs_of_the_root(&pods));
    }
    needs
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    view.live()?;
    let kubelet = view.kubelet()?;
    let Some(pods) = &kubelet.pods else { return Ok(Vec::new()) };
    let judge_one = |reserved| unusable(view, reserved, kubelet.driver, pods).transpose();
    kubelet.settings.reserved.iter().filter_map(judge_one).collect()
}

fn unusable(
    view: &View,
    reserved: &Reserved,
    driver: Driver,
    pods: &PodTree,
) -> Result<Option<Finding>, Unknown> {
    let Reserved { kind, cgroup: name } = reserved;
    let key = format!("{kind}ReservedCgroup");
    let failure = |fault: &str| {
        Finding::error(UNUSABLE, format!("the kubelet would not start: {fault}")).about(&key)
    };
    let correct = format!("Correct {key}, or take {kind}-reserved out of enforceNodeAllocatable.");
    let Some(cgroup) = CgroupName::parse(name, driver).path(driver).filter(|_| !name.is_empty())
    else {
        let finding =
            failure(&format!("{kind}-reserved is enforced, but {key} {name:?} names no cgroup"));
        return Ok(Some(finding.remedy(correct)));
    };
    // The kubelet makes its own cgroups, and enables controllers above them, before it looks.
    if pods.pod_parents.contains(&cgroup) {
        return Ok(None);
    }
    let is_served = pods.pod_root.is_within(cgroup.directory());
    let required = Required { view, cgroup, driver };
    let (missing, lacking) = (required.missing_in()?, required.lacking_controllers()?);
    let of_the_runtime = BytePath::cleaned(&view.settings()?.runtime_cgroups);
    if !missing.is_empty() && of_the_runtime.is_within(&required.cgroup) && view.uses_docker()? {
        let why = format!(
            "{} is missing, but dockershim may create it in time, for --runtime-cgroups",
            required.cgroup
        );
        return Ok(Some(Finding::unknown(LEFT_TO_DOCKERSHIM, why)));
    }
    let (fault, actions) = if !missing.is_empty() {
        let hierarchies = list(missing.iter().map(|hierarchy| &hierarchy.mount.point));
        (format!("is missing in {hierarchies}"), required.creation()?)
    } else if !lacking.is_empty() && !is_served {
        (format!("lacks {}", list(lacking)), required.lasting_enabling()?)
    } else {
        return Ok(None);
    };
    let mut finding = failure(&format!("its {kind}-reserved cgroup {} {fault}", required.cgroup))
        .remedy(format!("{correct} Or `kubelet-guard fix --create-reserved` creates it."));
    if required.cgroup != BytePath::cleaned(name) {
        finding = finding.detail(format!("That is how the {driver} driver reads {key} {name:?}."));
    }
    if !view.policy.create_reserved {
        return Ok(Some(finding));
    }
    // Making its ancestors and enabling their controllers could make a mistyped cgroupRoot valid.
    let root = Required { view, cgroup: pods.cgroup_root.clone(), driver };
    let is_root_valid = root.missing_in()?.is_empty() && root.lacking_controllers()?.is_empty();
    Ok(Some(finding.actions(if is_root_valid {
        actions
    } else {
        root.unless_pods_run_elsewhere(actions)?
    })))
}
