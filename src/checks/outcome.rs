//! How each check of a run has ended. One that did not run has not passed: safety rule 11.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::plan::{Finding, Lack, Severity};

/// Where a check has several findings, the last of these that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// It was skipped, or does not apply to this run or this file.
    NotRun,
    Unknown,
    /// It has found an error or a warning, which may since have been fixed.
    Found,
}

#[derive(Default)]
pub struct Outcomes(BTreeMap<&'static str, Outcome>);

impl Outcome {
    pub fn of(finding: &Finding) -> Self {
        match (finding.severity, finding.lacks) {
            (Severity::Error | Severity::Warning, _) => Self::Found,
            (_, Some(Lack::LiveNode | Lack::Attempt)) => Self::NotRun,
            (Severity::Unknown, _) => Self::Unknown,
            (Severity::Info, _) => Self::Passed,
        }
    }
}

impl Outcomes {
    pub fn of(&self, check: &str) -> Outcome {
        self.0.get(check).copied().unwrap_or(Outcome::NotRun)
    }

    /// No check was asked for, as in mode `off`.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, check: &'static str, outcome: Outcome) {
        let so_far = self.0.entry(check).or_insert(outcome);
        *so_far = outcome.max(*so_far);
    }

    pub fn leave_out(&mut self, check: &'static str) {
        self.0.insert(check, Outcome::NotRun);
    }

    pub fn add_finding(&mut self, finding: &Finding) {
        self.add(finding.check, Outcome::of(finding));
    }
}
