//! How the kubelet's last start has ended, from the journal of its unit.

use std::process::Command;

use super::need::Reading;
use super::trial::Candidate;
use crate::facts::trial::{Failure, Quote};
use crate::facts::{Fact, Unit};
use crate::history::now;
use crate::model::kubelet::log::fatal_line;
use crate::model::kubelet::matcher;
use crate::os::deadline::{Deadline, Wait};
use crate::os::process;

/// After its fatal line, an old kubelet prints its usage or the stack of every goroutine.
const LINES: &str = "--lines=4000";

/// systemd's own lines. Their first letters differ from release to release.
const EXITED: &str = "ain process exited, code=";
const RESTARTING: [&str; 2] = ["cheduling restart", "cheduled restart"];
const STARTING: &str = "\nStarting ";
const STOPPING: &str = "\nStopping ";

impl Reading<'_> {
    pub fn failure(&mut self) {
        let unit = self.live.unit.known().and_then(Option::as_ref);
        let candidate = self.observer.kubelet.candidate.known();
        self.live.failure =
            Fact::Known(unit.and_then(|unit| of_unit(unit, candidate, self.deadline)));
    }
}

/// Returns None if the unit's last start has not failed.
pub fn of_unit(unit: &Unit, candidate: Option<&Candidate>, deadline: Deadline) -> Option<Failure> {
    let is_failing = unit.has_failed || unit.keeps_restarting();
    if !is_failing && !unit.may_be_in_a_crash_loop() {
        return None;
    }
    let journal = journal(&unit.name, deadline);
    let (before_exit, after_exit) = journal.rsplit_once(EXITED).unwrap_or(("", &journal));
    let was_restarted =
        RESTARTING.iter().any(|words| after_exit.contains(words)) && !after_exit.contains(STOPPING);
    if !is_failing && !was_restarted {
        return None;
    }
    // A later start may have failed before it ran the kubelet.
    let has_failed_sooner = unit.has_failed && after_exit.contains(STARTING);
    let last_run = before_exit.rsplit(EXITED).next().filter(|_| !has_failed_sooner);
    let line = last_run.and_then(|log| fatal_line(log.rsplit(STOPPING).next()?));
    let started = unit.seconds_since_start.map(|age| i64::from(now()) - age as i64);
    let last_change = candidate.and_then(|candidate| candidate.last_change().ok());
    Some(Failure {
        complaints: line.iter().flat_map(|line| matcher::complaints_in(line, || true)).collect(),
        has_changed_since: started
            .zip(last_change)
            .is_some_and(|(started, changed)| changed > started + 1),
        quote: Quote(line),
    })
}

/// Empty where the journal cannot be read: the failure is then reported without its line.
fn journal(unit: &str, deadline: Deadline) -> String {
    let Some(program) = process::executables("journalctl").next() else { return String::new() };
    let mut command = Command::new(program);
    command.args(["--quiet", "--no-pager", "--boot", "--output=cat", LINES, "--unit", unit]);
    let printed =
        process::output(command.env("SYSTEMD_COLORS", "0"), deadline.for_wait(Wait::Listing));
    String::from_utf8_lossy(&printed.unwrap_or_default()).into()
}
