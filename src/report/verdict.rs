//! What a run has established. The last line, the exit status, the node's condition and the fleet's
//! tally all come from here.

use super::Report;
use crate::checks::outcome::Outcome;
use crate::checks::policy::FailOn;
use crate::checks::{self, guard};
use crate::facts::trial;
use crate::plan::{Finding, Severity};

/// The gravest of what is left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Error,
    Warning,
    Inconclusive,
    /// No check was asked for, as in mode `off`.
    Unchecked,
    Ok,
}

/// What the kubelet's next start will do.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Fails(&'a Finding),
    InDoubt(&'a Finding),
    /// The kubelet itself was not asked.
    NotTried,
    /// The kubelet has passed its trial, but a check of the node did not run.
    PartlyChecked,
    Succeeds,
}

impl Report {
    pub fn health(&self) -> Health {
        match self.left().map(|finding| finding.severity).min() {
            Some(Severity::Error) => Health::Error,
            Some(Severity::Warning) => Health::Warning,
            _ if self.is_inconclusive() => Health::Inconclusive,
            _ if self.outcomes.is_empty() => Health::Unchecked,
            _ => Health::Ok,
        }
    }

    pub fn start(&self) -> Start<'_> {
        let mut left = self.by_urgency();
        left.retain(|finding| !finding.fixed);
        let was_left_out = |check: &checks::Check| self.outcomes.of(check.id) == Outcome::NotRun;
        if let Some(error) = left.iter().find(|finding| finding.severity == Severity::Error) {
            Start::Fails(error)
        } else if let Some(question) = left.iter().find(|finding| finding.is_open_question()) {
            Start::InDoubt(question)
        } else if self.overview.trial != Some(trial::Outcome::Passed) {
            Start::NotTried
        } else if checks::ALL.iter().filter(|check| check.id != guard::CHECK.id).any(was_left_out) {
            Start::PartlyChecked
        } else {
            Start::Succeeds
        }
    }

    /// Whether a check that ran could not tell.
    pub fn is_inconclusive(&self) -> bool {
        self.left().any(Finding::is_open_question)
    }

    pub fn fails(&self, level: FailOn) -> bool {
        self.failing(level).next().is_some()
            || level == FailOn::Unknown && self.health() == Health::Unchecked
    }

    pub fn failing(&self, level: FailOn) -> impl Iterator<Item = &Finding> {
        self.left().filter(move |finding| match level {
            FailOn::Harm => finding.harm,
            FailOn::Error => finding.severity == Severity::Error,
            FailOn::Warning => finding.severity <= Severity::Warning,
            FailOn::Unknown => finding.severity <= Severity::Warning || finding.is_open_question(),
            FailOn::Never => false,
        })
    }
}

impl Finding {
    pub fn is_open_question(&self) -> bool {
        Outcome::of(self) == Outcome::Unknown
    }
}
