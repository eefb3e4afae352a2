//! Joining what was repaired with what the last look still shows.

use crate::plan::{Action, Finding};

/// A finding that was acted on is fixed if the last look no longer has it, and `could_tell` for its
/// check. Otherwise it is not known to be gone: safety rule 11.
pub fn reconcile(
    attempted: Vec<Finding>,
    last: Vec<Finding>,
    could_tell: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let done_and_then = |earlier: &mut Finding, later: Vec<Action>| {
        earlier.actions.drain(..).filter(Action::is_done).chain(later).collect()
    };
    let attempt_at = |findings: &[Finding], new: &Finding| {
        findings.iter().position(|finding| finding.fixed && finding.is_same(new))
    };
    let mut findings = Vec::new();
    for again in attempted {
        match attempt_at(&findings, &again) {
            Some(at) => findings[at].actions = done_and_then(&mut findings[at], again.actions),
            None => findings.push(Finding { fixed: true, ..again }),
        }
    }
    for left in last {
        match attempt_at(&findings, &left) {
            Some(at) => {
                findings[at] =
                    Finding { actions: done_and_then(&mut findings[at], left.actions), ..left }
            }
            None => findings.push(left),
        }
    }
    for finding in findings.iter_mut().filter(|finding| finding.fixed && !could_tell(finding.check))
    {
        finding.fixed = false;
        // The kernel has confirmed each of the actions, so the harm is over.
        finding.harm &= !finding.is_carried_out();
    }
    // A fault that went away by itself is not reported as fixed.
    findings.retain(|finding| !finding.fixed || finding.actions.iter().any(Action::is_done));
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::path::BytePath;
    use crate::plan::{Cause, Status, Step};

    /// `statuses` has `d` for each action that is done, and `r` for one that is refused.
    fn finding(subject: &str, statuses: &str) -> Finding {
        let action = |letter| Action {
            step: Step::remove_cgroup(BytePath::root()),
            status: if letter == 'd' { Status::Done } else { Status::Refused("".into()) },
        };
        Finding::warning(Cause::new("a"), "")
            .about(subject)
            .actions(statuses.chars().map(action).collect())
    }

    fn joined(attempted: &[(&str, &str)], last: &[(&str, &str)], could_tell: bool) -> Vec<String> {
        let all = |list: &[(&str, &str)]| list.iter().map(|pair| finding(pair.0, pair.1)).collect();
        let describe = |finding: &Finding| {
            let statuses: String =
                finding.actions.iter().map(|action| &action.status.name()[..1]).collect();
            format!("{} {statuses} {}", finding.key, if finding.fixed { "fixed" } else { "left" })
        };
        reconcile(all(attempted), all(last), |_| could_tell).iter().map(describe).collect()
    }

    #[test]
    fn a_finding_is_fixed_only_if_the_guard_acted_and_it_is_gone() {
        assert_eq!(joined(&[("a", "dr"), ("b", "r"), ("a", "d")], &[], true), ["a dd fixed"]);
        assert_eq!(
            joined(&[("a", "dr")], &[("a", "r"), ("a", "")], true),
            ["a dr left", "a  left"]
        );
        assert_eq!(joined(&[("a", "dr"), ("b", "d")], &[], false), ["a dr left", "b d left"]);
    }
}
