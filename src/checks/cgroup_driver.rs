use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::{Fact, Runtime};
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::Complaint;
use crate::plan::{Cause, Cure, Finding, Severity};

pub const CHECK: Check = Check {
    id: "cgroup-driver",
    title: "The kubelet's cgroup driver does not suit the runtime or the node",
    explanation: "\
The kubelet exits, or starts no pod, with one of:

    systemd not running on this host, cannot use systemd cgroups manager
    expected cgroupsPath to be of format \"slice:prefix:name\" for systemd cgroups
    misconfiguration: kubelet cgroup driver: ... is different from docker cgroup driver

From 1.31 (1.28 with the `KubeletCgroupDriverFromCRI` gate) the kubelet takes its driver from a
runtime that answers the CRI call RuntimeConfig, as containerd 2.0 and CRI-O 1.28 do. The guard
makes the same call, and every check uses the answer. It reads older containerd's driver from the
CRI call Status, and Docker's from its /info.

Asking takes root. While the runtime gives no answer the configured driver is assumed, unless pods
run in the systemd driver's slices alone. The check is `unknown` for a runtime that reveals no
driver, and for a Docker on a TCP endpoint. A runtime whose socket systemd holds until the first
connection is not asked.

The guard only reports this: changing a driver restarts every pod.",
    causes: &[NO_SYSTEMD, MISMATCH, NO_SLICES, ASSUMED, HIDDEN],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: super::needs_nothing,
    judge,
};

const NO_SYSTEMD: Cause = Cause::new("driver-without-systemd")
    .resting_on(&["cgroupDriver"])
    .explaining(&[Complaint::CgroupDriver]);
const MISMATCH: Cause = Cause::new("driver-mismatch")
    .resting_on(&["cgroupDriver"])
    .explaining(&[Complaint::CgroupDriver]);
const NO_SLICES: Cause = Cause::new("driver-without-qos")
    .resting_on(&["cgroupDriver"])
    .explaining(&[Complaint::CgroupDriver]);
const ASSUMED: Cause = Cause::new("driver-assumed");
const HIDDEN: Cause = Cause::new("driver-hidden").cured_by(Cure::Guard);

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    let kubelet = view.kubelet()?;
    let (ours, runtime) = (kubelet.driver, &live.runtime);
    let differs = |theirs: &Driver| *theirs != ours;
    let finding = if ours == Driver::Systemd && live.systemd.is_none() {
        let severity = if kubelet.pods.is_some() { Severity::Error } else { Severity::Warning };
        Finding::new(
            NO_SYSTEMD,
            severity,
            "the cgroup driver is systemd, but systemd does not run here",
        )
        .detail("/run/systemd/system does not exist.")
        .remedy("Use the cgroupfs driver, or give the kubelet's container the host's /run.")
    } else if let Some(dockers) = runtime.docker_driver.filter(differs)
        && view.uses_docker()?
    {
        Finding::error(
            MISMATCH,
            format!(
                "the kubelet would not start: its cgroup driver is {ours}, Docker's is {dockers}"
            ),
        )
        .remedy(format!("Set cgroupDriver: {dockers}, or Docker's native.cgroupdriver={ours}."))
    } else if let Some(theirs) = runtime.driver.filter(differs)
        && !view.uses_docker()?
    {
        let effect = match theirs {
            Driver::Systemd => "The kubelet starts, but the runtime cannot create its pods.",
            Driver::Cgroupfs => {
                "Containers land outside their pods' cgroups, and can restart in a loop."
            }
        };
        Finding::warning(
            MISMATCH,
            format!("the kubelet's cgroup driver is {ours}, the runtime's is {theirs}"),
        )
        .detail(effect)
        .remedy(format!(
            "Drain the node, then set cgroupDriver: {theirs} or change the runtime's driver."
        ))
    } else if runtime.driver == Some(Driver::Systemd) && !kubelet.settings.cgroups_per_qos {
        Finding::warning(
            NO_SLICES,
            "with cgroupsPerQOS off, the runtime's systemd driver gets no slice for a pod",
        )
        .detail("The kubelet starts, but containerd cannot create its pods.")
        .remedy("Turn cgroupsPerQOS on, or use the cgroupfs driver in both.")
    } else if runtime.offered_driver.is_none() && ours != kubelet.settings.cgroup_driver {
        Finding::new(
            ASSUMED,
            Severity::Info,
            "the runtime is silent, and is taken to offer the systemd driver that the running pods have",
        )
    } else if kubelet.settings.docker_is_on_network && view.uses_docker()? {
        compare_by_hand("Docker is not asked over TCP for its cgroup driver", ours)
    } else if runtime.trouble.is_none() && hides_its_driver(runtime) && !view.uses_docker()? {
        compare_by_hand("the runtime does not reveal its cgroup driver", ours)
    } else {
        return runtime.trouble.as_ref().map_or(Ok(Vec::new()), |why| Err(Unknown::because(why)));
    };
    Ok(vec![finding])
}

fn compare_by_hand(why: &str, ours: Driver) -> Finding {
    Finding::unknown(HIDDEN, format!("{why}, which must be {ours} too"))
        .remedy("Compare it by hand. If it is the same, `--skip cgroup-driver` leaves this out.")
}

fn hides_its_driver(runtime: &Runtime) -> bool {
    runtime.driver.is_none()
        && [&runtime.serves_v1, &runtime.serves_v1alpha2].contains(&&Fact::Known(true))
}
