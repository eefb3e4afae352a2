//! How the kubelet's last start has ended, from the journal of its unit.

use super::need::Reading;
use super::trial::Candidate;
use crate::clients::systemd::{journalctl, manager};
use crate::facts::trial::{Failure, Quote};
use crate::facts::{Fact, Unit};
use crate::model::kubelet::log::fatal_line;
use crate::model::kubelet::matcher;
use crate::model::systemd::journal;
use crate::os::clock;
use crate::os::deadline::{Deadline, Wait};

impl Reading<'_> {
    pub fn failure(&mut self) {
        let deadline = self.deadline;
        let candidate = self.observer.kubelet.candidate.known();
        let unit = self.live.unit.known_mut().and_then(Option::as_mut);
        self.live.failure = Fact::Known(unit.and_then(|unit| {
            // A kubelet that had only just started may have exited during its trial.
            if unit.is_up()
                && !unit.is_settled()
                && let Some(now) = manager::load(&unit.name, deadline.for_wait(Wait::Reply))
            {
                *unit = now.unit;
            }
            of_unit(unit, candidate, deadline)
        }));
    }
}

/// Returns None if the unit's last start has not failed.
fn of_unit(unit: &Unit, candidate: Option<&Candidate>, deadline: Deadline) -> Option<Failure> {
    let is_failing = unit.has_failed || unit.keeps_restarting();
    if !is_failing && !unit.may_be_in_a_crash_loop() {
        return None;
    }
    let run =
        journal::last_failed_run(&journalctl::read(&unit.name, deadline.for_wait(Wait::Listing)));
    if !is_failing && !run.as_ref().is_some_and(|run| run.is_left_to_systemd) {
        return None;
    }
    // A later start may have failed before it ran the kubelet.
    let line = run
        .filter(|run| !(unit.has_failed && run.is_followed))
        .and_then(|run| fatal_line(&run.log));
    let started = unit.seconds_since_start.map(|age| i64::from(clock::now()) - age as i64);
    let last_change = candidate.and_then(|candidate| candidate.last_change().ok());
    Some(Failure {
        complaints: line.iter().flat_map(|line| matcher::complaints_in(line, || true)).collect(),
        has_changed_since: started
            .zip(last_change)
            .is_some_and(|(started, changed)| changed > started + 1),
        quote: Quote(line),
    })
}
