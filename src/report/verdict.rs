//! What a run has established. The last line, the exit status, the node's condition and the fleet's
//! tally all come from here.

use super::Report;
use crate::checks::outcome::Outcome;
use crate::checks::policy::FailOn;
use crate::checks::{self, guard, next_boot};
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

/// What a reboot will do to the kubelet.
#[derive(Clone, Copy)]
pub enum Reboot<'a> {
    Fails(&'a Finding),
    InDoubt(&'a Finding),
    NotJudged,
    Succeeds,
}

impl Report {
    /// Keeps what a reboot does not clear, and makes an error of what it would break.
    pub fn narrow_to_a_reboot(&mut self) {
        self.is_for_a_reboot = true;
        for cleared in self.findings.extract_if(.., |finding| !finding.outlasts_reboot) {
            self.outcomes.leave_out(cleared.check);
        }
        for finding in &mut self.findings {
            self.outcomes.add_finding(finding);
            if finding.stops_the_next_boot() {
                finding.severity = Severity::Error;
            }
        }
    }

    pub fn health(&self) -> Health {
        match self.left().map(|finding| finding.severity).min() {
            Some(Severity::Error) => Health::Error,
            Some(Severity::Warning) => Health::Warning,
            _ if self.outcomes.is_empty() => Health::Unchecked,
            _ if self.left().any(Finding::is_open_question) || self.leaves_the_reboot_open() => {
                Health::Inconclusive
            }
            _ => Health::Ok,
        }
    }

    pub fn start(&self) -> Start<'_> {
        let mut left = self.by_urgency();
        left.retain(|finding| !finding.fixed && finding.is_of_this_boot());
        let was_left_out = |check: &checks::Check| {
            ![guard::CHECK.id, next_boot::CHECK.id].contains(&check.id)
                && self.outcomes.of(check.id) == Outcome::NotRun
        };
        if let Some(error) = left.iter().find(|finding| finding.severity == Severity::Error) {
            Start::Fails(error)
        } else if let Some(question) = left.iter().find(|finding| finding.is_open_question()) {
            Start::InDoubt(question)
        } else if self.overview.trial != Some(trial::Outcome::Passed) {
            Start::NotTried
        } else if checks::ALL.iter().any(was_left_out) {
            Start::PartlyChecked
        } else {
            Start::Succeeds
        }
    }

    pub fn reboot(&self) -> Reboot<'_> {
        let mut left = self.by_urgency();
        left.retain(|finding| !finding.fixed && finding.outlasts_reboot);
        if self.outcomes.of(next_boot::CHECK.id) == Outcome::NotRun {
            Reboot::NotJudged
        } else if let Some(error) = left.iter().find(|finding| finding.stops_the_next_boot()) {
            Reboot::Fails(error)
        } else if let Some(question) = left.iter().find(|finding| finding.is_open_question()) {
            Reboot::InDoubt(question)
        } else {
            Reboot::Succeeds
        }
    }

    fn leaves_the_reboot_open(&self) -> bool {
        self.is_for_a_reboot && matches!(self.reboot(), Reboot::InDoubt(_) | Reboot::NotJudged)
    }

    pub fn fails(&self, level: FailOn) -> bool {
        self.failing(level).next().is_some()
            || level == FailOn::Unknown && self.health() == Health::Unchecked
            || level != FailOn::Never && self.leaves_the_reboot_open()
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
    pub fn is_of_this_boot(&self) -> bool {
        self.check != next_boot::CHECK.id
    }

    fn stops_the_next_boot(&self) -> bool {
        self.severity == Severity::Error
            || !self.is_of_this_boot() && self.severity == Severity::Warning
    }

    pub fn is_open_question(&self) -> bool {
        Outcome::of(self) == Outcome::Unknown
    }
}
