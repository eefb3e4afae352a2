//! One run: look, repair, look again.

mod harm;
pub mod invocation;
mod live;
mod reconcile;
mod record;
pub mod supervise;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use self::harm::StandingHarm;
use self::invocation::{Invocation, Mode};
use self::live::LiveRun;
use self::supervise::supervised;
use crate::checks::{self, Judgement};
use crate::facts::Node;
use crate::plan::Finding;
use crate::report::{FailOn, Report};

/// Checks this node, and repairs it if that is asked for.
pub fn run(invocation: &Arc<Invocation>) -> Report {
    let report = report_of(invocation, |invocation, harm| match invocation.repairs() {
        true => live::fix(invocation, harm),
        false => LiveRun::new(invocation, harm).check(),
    });
    Report { totals: record::record(invocation, &report), ..report }
}

/// Checks a saved table or a snapshot.
pub fn replay(invocation: &Arc<Invocation>, node: Node) -> Report {
    // The process is about to end, which frees a large table sooner than dropping it would.
    let node = ManuallyDrop::new(node);
    report_of(invocation, move |invocation, harm| {
        checks::judge(&node, &invocation.policy, &|it| harm.update(it))
    })
}

pub fn snapshot(invocation: Invocation) -> Result<Node, Box<Finding>> {
    supervised(invocation.deadline, move || {
        LiveRun::new(&invocation, &StandingHarm::new(None)).snapshot()
    })
}

fn report_of(
    invocation: &Arc<Invocation>,
    work: impl FnOnce(&Invocation, &StandingHarm) -> Judgement + Send + 'static,
) -> Report {
    let mut report = Report::default();
    if invocation.mode == Mode::Off {
        return report;
    }
    let verdict_file =
        invocation.verdict_file.clone().filter(|_| invocation.fail_on != FailOn::Never);
    let harm = Arc::new(StandingHarm::new(verdict_file));
    let shared = (invocation.clone(), harm.clone());
    match supervised(invocation.deadline, move || work(&shared.0, &shared.1)) {
        Ok(Judgement { overview, findings }) => {
            report =
                Report { overview, findings, checks: invocation.policy.checks.clone(), ..report };
        }
        Err(trouble) => {
            report.findings = harm.findings();
            report.checks = report.findings.iter().map(|it| it.check).collect();
            report.add_trouble(*trouble);
        }
    }
    for error in &invocation.settings_errors {
        let finding = Finding::unknown(format!("the guard's settings are invalid: {error}"));
        report.add_trouble(finding.remedy("Until that is mended, the guard runs in report mode."));
    }
    Report {
        repairs_withheld: invocation.wants_repairs && !invocation.repairs(),
        shows_launch: !invocation.wants_repairs,
        ..report
    }
}
