pub mod start;

use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::{Unknown, recorded};
use crate::checks::view::View;
use crate::facts::start::UnitFault;
use crate::facts::trial::Failure;
use crate::facts::{Fact, Launch, Live, Need, Unit};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Cause, Cure, Finding, Severity};

pub const CHECK: Check = Check {
    id: "kubelet-unit",
    title: "The kubelet's unit cannot start or has failed, or its launcher runs without it",
    explanation: "\
systemd could not start the kubelet's unit, or its launcher's: the unit is masked or invalid, a unit
that it requires is missing, or so is a path in `EnvironmentFile=`, `WorkingDirectory=`,
`ExecStartPre=` or a condition. A path with `-` does not count, nor one that the start itself makes.
If systemd has yet to load an edit, the files on disk are judged too, and the finding says which of
the two fails.

Or the unit has failed, or systemd keeps restarting it. The guard quotes the fatal line of the last
start from the journal. Where another check has found the cause, that finding has the quote instead.

This is an error, except on a node that has yet to join a cluster, and where every check that could
explain that line has run and now passes. Then it is enough to restart the unit. In the hook it is
never an error, since the start that is under way is the answer.

k3s, RKE2 and k0s stay up while their kubelet exits again and again. So it is also an error if a
launcher has been up for two minutes, and no kubelet answers on its sockets for ten seconds, unless
the launcher is set to have none.",
    causes: &[
        start::NOT_LOADABLE,
        start::DEPENDENCY,
        start::PATH,
        FAILED,
        CLEARED,
        YET_TO_JOIN,
        KUBELET_DOWN,
    ],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const FAILED: Cause = Cause::new("start-failed").explaining(&[Complaint::StartFailed]);
const KUBELET_DOWN: Cause = Cause::new("launcher-without-kubelet");
const CLEARED: Cause = Cause::new("start-failed-cause-gone").cured_by(Cure::Restart);
const YET_TO_JOIN: Cause = Cause::new("yet-to-join");

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let Ok(live) = view.live() else { return Vec::new() };
    let has_a_unit = matches!(live.unit, Fact::Known(Some(_)));
    let shows_in_its_unit = |launch: &Launch| launch.is_direct() && has_a_unit;
    let asks_for_presence = !live.run.is_hook()
        && live
            .launch
            .as_ref()
            .is_some_and(|launch| !shows_in_its_unit(launch) && !launch.has_no_kubelet);
    let failure = (!keeps_a_kubelet_waiting(view)).then_some(Need::Failure);
    // In the hook, systemd has come this far already.
    let start = (has_a_unit && !live.run.is_hook()).then_some(Need::UnitStart);
    failure.into_iter().chain(start).chain(asks_for_presence.then_some(Need::Presence)).collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    if live.unit.known().is_none() {
        view.settings()?;
    }
    let Some(unit) = recorded(&live.unit, "whether the kubelet's unit has failed")? else {
        return Ok(Vec::new());
    };
    let failure = match &live.failure {
        Fact::Known(failure) => failure.clone(),
        _ => (unit.has_failed || unit.keeps_restarting()).then(Failure::default),
    };
    let mut findings = start::findings(live);
    let start = live.host.unit_start.known().and_then(Option::as_ref);
    let cannot_start = start.is_some_and(|start| start.faults.iter().any(UnitFault::is_certain));
    findings.extend(match failure {
        // No kubelet has run, and the finding above says why.
        Some(failure) if cannot_start && failure.complaints.is_empty() => None,
        Some(failure) => Some(describe(live, unit, &failure)),
        None => launcher_without_a_kubelet(live, unit).unwrap_or_else(|why| Some(why.into())),
    });
    Ok(findings)
}

fn launcher_without_a_kubelet(live: &Live, unit: &Unit) -> Result<Option<Finding>, Unknown> {
    let launch =
        live.launch.as_ref().filter(|launch| launch.is_indirect() && !launch.has_no_kubelet);
    let Some(launch) = launch.filter(|_| unit.is_up() && !live.run.is_hook()) else {
        return Ok(None);
    };
    let presence = recorded(&live.presence, "whether the kubelet is up")?;
    let name = BytePath::new(&unit.name);
    Ok(presence.is_overdue().then(|| {
        let minutes = presence.launcher_seconds.unwrap_or_default() / 60;
        let remedy = match launch.launcher.as_deref() {
            Some("rke2") => "The end of agent/logs/kubelet.log, in /var/lib/rancher/rke2 or its data-dir, says why.".into(),
            _ => format!("`journalctl -u {} -n 1000 | kubelet-guard explain -` may say why.", name.shell_word()),
        };
        Finding::error(KUBELET_DOWN, format!("{name} has been up for {minutes} minutes, but its kubelet is down"))
            .remedy(remedy)
    }))
}

fn describe(live: &Live, unit: &Unit, failure: &Failure) -> Finding {
    let name = BytePath::new(&unit.name);
    let trouble =
        format!("{name} {}", if unit.has_failed { "has failed" } else { "keeps restarting" });
    let restart = format!("`systemctl restart {}`", name.shell_word());
    let of_failure =
        |finding: Finding| finding.quoting(&failure.quote).complaining_of(&failure.complaints);
    if live.has_yet_to_join {
        let summary = format!("{trouble}, as it does until the node has joined a cluster");
        return of_failure(Finding::unknown(YET_TO_JOIN, summary));
    }
    let severity = if live.run.is_hook() { Severity::Unknown } else { Severity::Error };
    let part = failure.complaints.iter().find_map(|complaint| complaint.refused_part());
    let refusal = part.map(|part| format!(": it refused {part}")).unwrap_or_default();
    let finding = Finding::new(FAILED, severity, format!("{trouble}{refusal}"))
        .details(
            failure
                .has_changed_since
                .then(|| "Its binary or its settings have changed since that start.".into()),
        )
        .remedy(format!(
            "`journalctl -u {} -n 100` has more. Once that is fixed, run {restart}.",
            name.shell_word()
        ));
    // A unit that systemd restarts would not have failed again without the cause.
    let if_cleared = (unit.has_failed || failure.has_changed_since).then(|| {
        let cleared =
            Finding::unknown(CLEARED, format!("{trouble}, but the cause seems to be fixed"));
        Box::new(of_failure(cleared.remedy(format!("Run {restart}."))))
    });
    Finding { if_cleared, ..of_failure(finding) }
}
