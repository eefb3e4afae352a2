//! The contents of the node's condition `KubeletRestartUnsafe`.

use serde::{Deserialize, Serialize};

use super::sentence::{self, MAX_BYTES, reason_of};
use crate::checks::kubelet_settings;
use crate::facts::trial::Outcome;
use crate::plan::{Finding, Severity};
use crate::report::Report;

/// The fields have the API's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub status: Status,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    True,
    False,
    Unknown,
}

impl Condition {
    pub fn new(status: Status, reason: &str, message: &str) -> Self {
        Self { status, reason: reason.into(), message: sentence::fit(message, MAX_BYTES) }
    }

    pub fn of_finding(status: Status, finding: &Finding) -> Self {
        Self::new(status, &reason_of(finding.check), &finding.summary)
    }

    /// Returns None while the verdict waits for a trial that is about to be made.
    pub fn of(report: &Report) -> Option<Self> {
        let mut left = report.by_urgency();
        left.retain(|finding| !finding.fixed);
        if let Some(error) = left.iter().find(|finding| finding.severity == Severity::Error) {
            return Some(Self::of_finding(Status::True, error));
        }
        if let Some(question) = left.iter().find(|finding| finding.is_open_question()) {
            return Some(Self::of_finding(Status::Unknown, question));
        }
        let is_down = report.overview.unit.as_ref().is_some_and(|unit| !unit.is_up());
        Some(match &report.overview.trial {
            _ if report.checks.is_empty() => {
                Self::new(Status::Unknown, "GuardIsOff", "nothing was checked")
            }
            Some(Outcome::Postponed) => return None,
            Some(Outcome::Passed) => Self::new(
                Status::False,
                "NoFaultFound",
                "the kubelet would start, and would harm no pod",
            ),
            Some(Outcome::NotTried(_)) if is_down => Self::new(
                Status::Unknown,
                &reason_of(kubelet_settings::CHECK.id),
                "the kubelet's settings are not tried while its unit is down",
            ),
            _ => Self::new(
                Status::False,
                "SettingsNotTried",
                "no fault was found, but the kubelet's settings were not tried",
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_look_without_an_error_is_false() {
        let of = |trial, findings: &[Finding]| {
            let mut report = Report { checks: vec!["swap"], ..Report::default() };
            report.overview.trial = Some(trial);
            report.findings.extend(
                findings.iter().map(|finding| Finding { check: "swap", ..finding.clone() }),
            );
            Condition::of(&report)
                .map(|condition| format!("{:?} {}", condition.status, condition.reason))
        };
        let (error, unknown) = (Finding::error(""), Finding::unknown(""));
        let repaired = Finding { fixed: true, ..error.clone() };
        assert_eq!(
            of(Outcome::Passed, &[Finding::warning(""), repaired]).unwrap(),
            "False NoFaultFound"
        );
        assert_eq!(of(Outcome::NotTried("".into()), &[]).unwrap(), "False SettingsNotTried");
        assert_eq!(of(Outcome::Postponed, &[]), None);
        assert_eq!(of(Outcome::Postponed, &[unknown.clone(), error]).unwrap(), "True Swap");
        assert_eq!(of(Outcome::Passed, &[unknown]).unwrap(), "Unknown Swap");
        assert_eq!(Condition::of(&Report::default()).unwrap().status, Status::Unknown);
    }
}
