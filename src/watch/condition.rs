//! The contents of the node's conditions.

use serde::{Deserialize, Serialize};

use super::sentence::{self, MAX_BYTES, reason_of};
use crate::checks::{kubelet_settings, next_boot};
use crate::facts::trial::Outcome;
use crate::plan::Finding;
use crate::report::{Health, Reboot, Report, Start};

/// Whether a restart is unsafe, and whether a reboot is.
pub type Conditions = [Condition; 2];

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

    /// The same words for each type.
    pub fn for_both(self) -> Conditions {
        [self.clone(), self]
    }

    /// Returns None while the verdicts wait for a trial that is about to be made.
    pub fn both_of(report: &Report) -> Option<Conditions> {
        if report.health() == Health::Unchecked {
            return Some(
                Self::new(Status::Unknown, "GuardIsOff", "nothing was checked").for_both(),
            );
        }
        Some([Self::of_a_restart(report)?, Self::of_a_reboot(report)])
    }

    fn of_a_reboot(report: &Report) -> Self {
        match report.reboot() {
            Reboot::Fails(error) => Self::of_finding(Status::True, error),
            Reboot::InDoubt(question) => Self::of_finding(Status::Unknown, question),
            Reboot::Succeeds => Self::new(
                Status::False,
                "NoFaultFound",
                "the kubelet would come back from a reboot",
            ),
            Reboot::NotJudged => {
                let why =
                    report.findings.iter().find(|finding| finding.check == next_boot::CHECK.id);
                Self::new(
                    Status::Unknown,
                    "RebootNotJudged",
                    why.map_or("the next boot was not checked", |why| &why.summary),
                )
            }
        }
    }

    fn of_a_restart(report: &Report) -> Option<Self> {
        let is_down = report.overview.unit.as_ref().is_some_and(|unit| !unit.is_up());
        let no_fault = |message| Self::new(Status::False, "NoFaultFound", message);
        Some(match (report.start(), &report.overview.trial) {
            (Start::Fails(error), _) => Self::of_finding(Status::True, error),
            (Start::InDoubt(question), _) => Self::of_finding(Status::Unknown, question),
            (Start::Succeeds, _) => no_fault("the kubelet would start, and would harm no pod"),
            (Start::PartlyChecked, _) => {
                no_fault("the kubelet passes its trial, but not every check was run")
            }
            (Start::NotTried, Some(Outcome::Postponed)) => return None,
            (Start::NotTried, Some(_)) if is_down => Self::new(
                Status::Unknown,
                &reason_of(kubelet_settings::CHECK.id),
                "the kubelet's settings are not tried while its unit is down",
            ),
            (Start::NotTried, _) => Self::new(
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
            let mut report = Report::default();
            report.outcomes.add("swap", crate::checks::outcome::Outcome::Passed);
            report.overview.trial = Some(trial);
            report.findings.extend(
                findings.iter().map(|finding| Finding { check: "swap", ..finding.clone() }),
            );
            Condition::of_a_restart(&report)
                .map(|condition| format!("{:?} {}", condition.status, condition.reason))
        };
        let cause = crate::plan::Cause::new("a");
        let (error, unknown) = (Finding::error(cause, ""), Finding::unknown(cause, ""));
        let repaired = Finding { fixed: true, ..error.clone() };
        assert_eq!(
            of(Outcome::Passed, &[Finding::warning(cause, ""), repaired]).unwrap(),
            "False NoFaultFound"
        );
        assert_eq!(of(Outcome::NotTried("".into()), &[]).unwrap(), "False SettingsNotTried");
        assert_eq!(of(Outcome::Postponed, &[]), None);
        assert_eq!(of(Outcome::Postponed, &[unknown.clone(), error]).unwrap(), "True Swap");
        assert_eq!(of(Outcome::Passed, &[unknown]).unwrap(), "Unknown Swap");
        assert_eq!(
            Condition::both_of(&Report::default()).unwrap().map(|each| each.status),
            [Status::Unknown; 2]
        );
    }

    #[test]
    fn each_condition_rests_on_the_findings_of_its_own_boot() {
        let statuses = |check, finding: Finding| {
            let mut report = Report::default();
            report.outcomes.add(next_boot::CHECK.id, crate::checks::outcome::Outcome::Passed);
            report.add(Finding { check, ..finding });
            Condition::both_of(&report).unwrap().map(|condition| condition.status)
        };
        let (cause, next_boot) = (crate::plan::Cause::new("a"), next_boot::CHECK.id);
        let cleared = Finding { outlasts_reboot: false, ..Finding::error(cause, "") };
        assert_eq!(statuses(next_boot, Finding::warning(cause, "")), [Status::False, Status::True]);
        assert_eq!(
            statuses(next_boot, Finding::unknown(cause, "")),
            [Status::False, Status::Unknown]
        );
        assert_eq!(statuses("cgroup-leak", cleared), [Status::True, Status::False]);
        assert_eq!(statuses("kubelet-settings", Finding::error(cause, "")), [Status::True; 2]);
    }
}
