//! Adding a run to the node's history.

use super::invocation::{Invocation, Mode};
use super::supervise::supervised;
use crate::facts::Role;
use crate::history::{Entry, Outcome, Totals, file};
use crate::os::deadline::Deadline;
use crate::report::Report;

/// Returns the totals, if metrics need them and they can be read.
pub fn record(invocation: &Invocation, report: &Report) -> Option<Totals> {
    let entries = if invocation.repairs() { entries(invocation, report) } else { Vec::new() };
    if invocation.mode == Mode::Off || entries.is_empty() && !invocation.has_metrics() {
        return None;
    }
    // A slow disk must not keep a kubelet waiting.
    let deadline = Deadline::after(invocation.step_timeout / 4);
    let totals = supervised(deadline, move || match entries.is_empty() {
        true => file::read().map(|it| it.history.totals()),
        false => file::append(entries, deadline),
    });
    let totals = totals.unwrap_or_else(|_| Err(anyhow::anyhow!("{} took too long", file::PATH)));
    totals.map_err(|error| log::warn!("the history is not kept: {error:#}")).ok()
}

fn entries(invocation: &Invocation, report: &Report) -> Vec<Entry> {
    let by = invocation.actor;
    let held = report.failing(invocation.fail_on).filter(|_| invocation.role == Role::PreStart);
    let of_actions = report.findings.iter().flat_map(|it| Entry::of_actions(by, it));
    of_actions.chain(held.map(|it| Entry::new(Outcome::HeldBack, by, it))).collect()
}
