use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::plan::{Cause, Cure, Finding};

pub const CHECK: Check = Check {
    id: "scope-names",
    title: "Mount scopes are named by process id, and can collide",
    explanation: "\
A container does not start, and its events say:

    Failed to start transient scope unit: Unit run-16873.scope already exists.

systemd before 228 (CentOS 7 has 219) names a scope after the process id. When ids wrap around, a
scope that is still there takes the name.

The guard's `systemd-run` link gives each scope a UUID instead. The drop-in and `kubelet-guard exec`
put it first on the kubelet's PATH, in repair mode. This check warns where names can collide and
the link is not in effect.",
    causes: &[NAMED_BY_PID],
    sign: Some("those scopes are named by process id"),
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs: |_, _| vec![Need::Scopes],
    judge,
};

const NAMED_BY_PID: Cause =
    Cause::new("scopes-named-by-pid").explaining(&[Complaint::ScopeExists]).cured_by(Cure::Guard);

const FIRST_RELEASE_WITH_UNIQUE_NAMES: u32 = 228;

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let systemd = view.live()?.systemd.as_ref().filter(|systemd| !systemd.link_is_in_effect);
    let Some(systemd) = systemd else { return Ok(Vec::new()) };
    let is_named_by_pid = |unit: &str| {
        let stem = unit.strip_prefix("run-").and_then(|name| name.strip_suffix(".scope"));
        stem.is_some_and(|pid| pid.parse::<u32>().is_ok())
    };
    let evidence =
        match systemd.release.filter(|&release| release < FIRST_RELEASE_WITH_UNIQUE_NAMES) {
            Some(release) => Some(format!("This is systemd {release}.")),
            None => (systemd.scopes.iter().find(|scope| is_named_by_pid(&scope.unit)))
                .map(|scope| format!("One is called {}.", scope.unit)),
        };
    let finding = evidence.map(|evidence| {
        Finding::warning(NAMED_BY_PID, "systemd names the kubelet's mount scopes by process id, so they can collide")
            .detail(evidence)
            .remedy("Install the drop-in or use `kubelet-guard exec`, in repair mode, and restart the kubelet.")
    });
    Ok(finding.into_iter().collect())
}
