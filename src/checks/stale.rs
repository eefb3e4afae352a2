//! What a launcher wrote at its last start may be stale. It can warn, and never creates a cgroup.

use super::{
    cgroup_controllers, cgroup_driver, cgroup_root, cgroup_version, checkpoints, cpuset,
    reserved_cgroups, runtime, swap, sysctls,
};
use crate::checks::view::View;
use crate::model::words::list;
use crate::plan::{Finding, Severity};

const POD_ROOT: &[&str] = &["cgroupDriver", "cgroupRoot", "cgroupsPerQOS"];

/// The keys of the kubelet's configuration on which a finding rests.
fn keys_of(finding: &Finding) -> &'static [&'static str] {
    let by_check: [(&str, &[&str]); 9] = [
        (cgroup_root::CHECK.id, POD_ROOT),
        (cpuset::CHECK.id, POD_ROOT),
        (cgroup_driver::CHECK.id, &["cgroupDriver"]),
        (cgroup_version::CHECK.id, &["failCgroupV1"]),
        (
            reserved_cgroups::CHECK.id,
            &[
                "cgroupDriver",
                "enforceNodeAllocatable",
                "kubeReservedCgroup",
                "systemReservedCgroup",
            ],
        ),
        (checkpoints::CHECK.id, &["cpuManagerPolicy", "memoryManagerPolicy"]),
        (runtime::CHECK.id, &["containerRuntimeEndpoint"]),
        (swap::CHECK.id, &["failSwapOn"]),
        (sysctls::CHECK.id, &["protectKernelDefaults"]),
    ];
    match by_check.iter().find(|(check, _)| *check == finding.check) {
        _ if finding.subject.starts_with(checkpoints::DAMAGED) => &[],
        Some((_, keys)) => keys,
        None if (finding.check, &*finding.subject) == (cgroup_controllers::CHECK.id, "root") => {
            POD_ROOT
        }
        None => &[],
    }
}

pub fn soften(view: &View, finding: Finding) -> Finding {
    let is_stale = |key: &&&str| view.settings().is_ok_and(|settings| settings.is_stale(key));
    let stale: Vec<_> = keys_of(&finding).iter().filter(is_stale).collect();
    if stale.is_empty() || finding.severity > Severity::Warning {
        return finding;
    }
    let reason = format!("the launcher sets {} anew at each start", list(stale));
    let has_repair = !finding.actions.is_empty();
    let finding = Finding {
        severity: Severity::Warning,
        summary: finding.summary.replacen("the kubelet would", "the kubelet may", 1),
        actions: finding.actions.into_iter().map(|action| action.refused(reason.clone())).collect(),
        ..finding
    };
    match has_repair {
        true => finding.remedy("If the kubelet does fail, mend its settings, or state them: `kubelet-guard fix -- kubelet FLAG...`."),
        false => finding.detail(format!("This may be out of date: {reason}.")),
    }
}
