use super::support::Planner;
use super::{Check, Runs, Verdict};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::recorded;
use crate::checks::view::View;
use crate::facts::trial::Failure;
use crate::facts::{Fact, Live, Need, Unit};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Cause, Finding, Severity};

pub const CHECK: Check = Check {
    id: "kubelet-unit",
    title: "The kubelet's last start has failed",
    explanation: "\
The kubelet's unit, or its launcher's, has failed, or systemd keeps restarting it. The guard quotes
the fatal line of the last start from the journal. Where another check has found the cause, that
finding has the quote instead.

This is an error, except on a node that has yet to join a cluster, and where every check that could
explain that line has run and now passes. Then it is enough to restart the unit. In the hook it is
never an error, since the start that is under way is the answer.",
    causes: &[FAILED, CLEARED, YET_TO_JOIN],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    needs,
    judge,
};

const FAILED: Cause = Cause::new("start-failed").explaining(&[Complaint::StartFailed]);
const CLEARED: Cause = Cause::new("start-failed-cause-gone");
const YET_TO_JOIN: Cause = Cause::new("yet-to-join");

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    (!keeps_a_kubelet_waiting(view)).then_some(Need::Failure).into_iter().collect()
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
    Ok(failure.iter().map(|failure| describe(live, unit, failure)).collect())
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
