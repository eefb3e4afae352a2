//! Relating what the kubelet has complained of to what the checks have found.

use super::explaining;
use super::outcome::{Outcome, Outcomes};
use crate::plan::{Finding, Severity};

/// A finding that only repeats, in the kubelet's words, what another check has found gives way to
/// that one, which gets the quote.
pub fn drop_repeats(findings: &mut Vec<Finding>) {
    for position in (0..findings.len()).rev() {
        let repeat = &findings[position];
        let explains = |other: &Finding| {
            other.check != repeat.check
                && (other.severity == Severity::Error || other.fixed)
                && other.cause.explains_any(&repeat.complaints)
        };
        if let Some(cause) = findings.iter().position(explains) {
            let quote = findings[position].quote.take();
            findings[cause].quote = findings[cause].quote.take().or(quote);
            findings.remove(position);
        }
    }
}

/// The finding as it stands if every check that could explain its complaints has passed.
pub fn in_light_of(outcomes: &Outcomes, mut finding: Finding) -> Finding {
    let Some(if_cleared) = finding.if_cleared.take() else { return finding };
    let others = explaining(&finding.complaints).filter(|check| check.id != finding.check);
    match others.map(|check| outcomes.of(check.id)).max() {
        Some(Outcome::Passed) => Finding { check: finding.check, ..*if_cleared },
        _ => finding,
    }
}
