//! One run: look, repair, look again.

mod harm;
pub mod invocation;
mod live;
mod reconcile;
mod record;
pub mod supervise;

use std::sync::Arc;

use self::harm::StandingHarm;
use self::invocation::Invocation;
use self::live::LiveRun;
use self::supervise::supervised;
use crate::checks::policy::FailOn;
use crate::checks::{self, Judgement};
use crate::facts::{Caller, Node, RunKind, Task};
use crate::os::deadline::Deadline;
use crate::plan::Finding;
use crate::repair::{self, Shield};
use crate::report::Report;

/// Checks this node, and repairs it if that is asked for.
pub fn run(invocation: &Arc<Invocation>) -> Report {
    if invocation.run == RunKind::new(Caller::Operator, Task::Repair) {
        repair::defer_interrupts();
    }
    let shield = Arc::new(Shield::default());
    let for_the_run = shield.clone();
    let report =
        report_of(invocation, invocation.deadline, move |invocation, harm| {
            match invocation.run.repairs() {
                true => live::fix(invocation, harm, &for_the_run),
                false => LiveRun::new(invocation, harm).check(),
            }
        });
    shield.end_the_run(invocation.step_timeout);
    Report { totals: record::record(invocation, &report), ..report }
}

/// Checks a saved table or a snapshot.
pub fn replay(invocation: &Arc<Invocation>, deadline: Deadline, node: Node) -> Report {
    report_of(invocation, deadline, move |invocation, harm| {
        checks::judge(&node, &invocation.policy, &|finding| harm.update(finding))
    })
}

pub fn snapshot(invocation: Invocation) -> Result<Node, Box<Finding>> {
    supervised(invocation.deadline, move || {
        LiveRun::new(&invocation, &StandingHarm::new(None)).snapshot()
    })
}

fn report_of(
    invocation: &Arc<Invocation>,
    deadline: Deadline,
    work: impl FnOnce(&Invocation, &StandingHarm) -> Judgement + Send + 'static,
) -> Report {
    let mut report = Report { run: invocation.run, mode: invocation.mode, ..Report::default() };
    if invocation.run.task == Task::Nothing {
        return Report { is_for_a_reboot: invocation.is_for_a_reboot, ..report };
    }
    let verdict_file =
        invocation.verdict_file.clone().filter(|_| invocation.policy.fail_on != FailOn::Never);
    let harm = Arc::new(StandingHarm::new(verdict_file));
    let shared = (invocation.clone(), harm.clone());
    match supervised(deadline, move || work(&shared.0, &shared.1)) {
        Ok(Judgement { overview, findings, outcomes }) => {
            report = Report { overview, findings, outcomes, ..report };
        }
        Err(trouble) => {
            harm.findings().into_iter().for_each(|finding| report.add(finding));
            report.add_trouble(*trouble);
        }
    }
    for finding in &invocation.invalid_settings {
        report.add_trouble(finding.clone());
    }
    if invocation.is_for_a_reboot {
        report.narrow_to_a_reboot();
    }
    report
}
