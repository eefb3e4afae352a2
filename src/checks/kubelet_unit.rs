use super::support::Planner;
use super::{Check, Verdict, cpuset};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::recorded;
use crate::checks::view::View;
use crate::facts::trial::{Failure, Outcome};
use crate::facts::{Fact, Live, Need, Unit};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Finding, Severity};

pub const CHECK: Check = Check {
    id: "kubelet-unit",
    title: "The kubelet's last start has failed",
    explanation: "\
The kubelet's unit, or its launcher's, has failed, or systemd keeps restarting it. The guard quotes
the fatal line of the last start from the journal. Where another check has found the cause, that
finding has the quote instead.

This is an error, except on a node that has yet to join a cluster, and where the cause has since
been mended: the check that explains the line finds nothing now, or the kubelet's settings have
changed. Then it is enough to restart the unit. In the hook it is never an error, since the start
that is under way is the answer.",
    symptoms: &[],
    repairs: false,
    needs,
    judge,
};

const FAILED: &str = "failed";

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
    Ok(failure
        .iter()
        .map(|failure| describe(view, live, unit, failure).about(FAILED).quoting(&failure.quote))
        .collect())
}

fn describe(view: &View, live: &Live, unit: &Unit, failure: &Failure) -> Finding {
    let name = BytePath::new(&unit.name);
    let trouble =
        format!("{name} {}", if unit.has_failed { "has failed" } else { "keeps restarting" });
    let restart = format!("`systemctl restart {}`", name.shell_word());
    if live.has_yet_to_join {
        return Finding::unknown(format!(
            "{trouble}, as it does until the node has joined a cluster"
        ));
    } else if is_mended(view, live, unit, failure) {
        return Finding::unknown(format!("{trouble}, but the cause seems to be mended"))
            .remedy(format!("Run {restart}."));
    }
    let severity = if live.run.is_hook() { Severity::Unknown } else { Severity::Error };
    let cause = failure
        .refused_part
        .as_ref()
        .map(|part| format!(": it refused {part}"))
        .unwrap_or_default();
    Finding::new(severity, format!("{trouble}{cause}")).remedy(format!(
        "`journalctl -u {} -n 100` has more. Once that is mended, run {restart}.",
        name.shell_word()
    ))
}

/// A check that finds the cause still there takes this finding's place.
fn is_mended(view: &View, live: &Live, unit: &Unit, failure: &Failure) -> bool {
    let passes_now = live.trial.known().is_some_and(|trial| trial.outcome == Outcome::Passed);
    // A unit that systemd restarts would not fail again once the cause is gone.
    let is_checked = unit.has_failed && failure.checks.iter().any(|check| view.policy.runs(check));
    failure.has_changed_since
        || is_checked
        || failure.refused_part.is_some() && passes_now && unit.has_failed
}

/// An error explains the failure, whether or not it has just been repaired.
pub fn is_explained(finding: &Finding, others: &[Finding]) -> bool {
    let explains = |other: &Finding| {
        other.severity == Severity::Error || other.fixed && other.check == cpuset::CHECK.id
    };
    (finding.check, &*finding.subject) == (CHECK.id, FAILED)
        && others.iter().filter(|other| other.check != CHECK.id).any(explains)
}
