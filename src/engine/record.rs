//! Adding a run to the node's history.

use super::invocation::Invocation;
use super::supervise::supervised;
use crate::facts::Task;
use crate::history::{Entry, Outcome, Totals, file};
use crate::os::deadline::Deadline;
use crate::report::Report;

/// Returns the totals, if metrics need them and they can be read.
pub fn record(invocation: &Invocation, report: &Report) -> Option<Totals> {
    let entries = entries(invocation, report);
    if invocation.run.task == Task::Nothing || entries.is_empty() && !invocation.has_metrics() {
        return None;
    }
    // A slow disk must not keep a kubelet waiting.
    let deadline = Deadline::after(invocation.step_timeout / 4);
    let totals = supervised(deadline, move || match entries.is_empty() {
        true => file::read().map(|contents| contents.history.totals()),
        false => file::append(entries, deadline),
    });
    let totals = totals.unwrap_or_else(|_| Err(anyhow::anyhow!("{} took too long", file::PATH)));
    totals.map_err(|error| log::warn!("the history is not kept: {error:#}")).ok()
}

fn entries(invocation: &Invocation, report: &Report) -> Vec<Entry> {
    let (run, fail_on) = (invocation.run, invocation.policy.fail_on);
    let repaired = report.findings.iter().filter(|_| run.repairs());
    let held = report.failing(fail_on).filter(|_| run.is_hook() && !run.only_checks());
    (repaired.flat_map(|finding| Entry::of_actions(run.caller, finding)))
        .chain(held.map(|finding| Entry::new(Outcome::HeldBack, run.caller, finding)))
        .collect()
}
