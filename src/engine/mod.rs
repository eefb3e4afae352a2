//! One run over a live node: look, repair, look again.

pub mod supervise;

use std::{fs, mem};

use crate::checks::policy::Policy;
use crate::checks::{self, Judgement, mount_stack};
use crate::facts::Node;
use crate::model::path::BytePath;
use crate::observe::mountinfo::Watch;
use crate::observe::{Observer, Request};
use crate::os::deadline::Deadline;
use crate::plan::{Action, Finding, Lack, Status};
use crate::repair::{self, Lock};
use crate::report::Report;

/// A repair can uncover the next fault, or find that the table has changed under it.
const ROUNDS: usize = 4;

pub struct Job {
    pub request: Request,
    pub policy: Policy,
    pub deadline: Deadline,
}

struct Look {
    node: Node,
    watch: Option<Watch>,
    judgement: Judgement,
}

impl Look {
    fn lacks_version(&self) -> bool {
        self.judgement.findings.iter().any(|it| it.lacks == Some(Lack::KubeletVersion))
    }

    fn will_collapse_a_slow_table(&self) -> bool {
        let mut stacks =
            self.judgement.findings.iter().filter(|it| it.check == mount_stack::CHECK.id);
        self.watch.as_ref().is_some_and(|it| !it.is_cheap_to_read()) && stacks.any(is_planned)
    }
}

fn is_planned(finding: &Finding) -> bool {
    finding.actions.iter().any(Action::is_planned)
}

impl Job {
    pub fn check(mut self) -> Report {
        self.follow_links_in_keep();
        self.report(self.look(&mut self.observer()).judgement)
    }

    pub fn snapshot(self) -> Node {
        self.look(&mut self.observer()).node
    }

    pub fn fix(mut self) -> Report {
        let _lock = match Lock::acquire(self.deadline.share(0.5)) {
            Ok(lock) => lock,
            // Looking needs no lock, and a kubelet that would do harm must still be held back.
            Err(error) => {
                let mut report = self.check();
                report.add_trouble(Finding::unknown(format!("nothing was repaired: {error}")));
                return report;
            }
        };
        self.follow_links_in_keep();
        let mut observer = self.observer();
        let mut attempted = Vec::new();
        let mut look = self.look_without_asking(&mut observer);
        // `kubelet --version` reads the table too, so it waits until that is quick.
        let mut owes_version = look.lacks_version() && look.will_collapse_a_slow_table();
        if !owes_version {
            self.ask_for_version(&mut observer, &mut look);
        }
        for _ in 0..ROUNDS {
            if !look.judgement.findings.iter().any(is_planned) {
                break;
            }
            let findings = &mut look.judgement.findings;
            let mut actions: Vec<_> = findings.iter_mut().flat_map(|it| &mut it.actions).collect();
            repair::carry_out(
                &mut actions,
                &look.node,
                look.watch.take(),
                self.deadline.share(0.9),
            );
            let is_worth_another_look = |it: &&mut Action| {
                it.status == Status::Done || it.status.reason() == Some(repair::TABLE_CHANGED)
            };
            if !mem::take(&mut owes_version) && !actions.iter().any(is_worth_another_look) {
                break;
            }
            attempted.extend(findings.drain(..).filter(|it| !it.actions.is_empty()));
            look = self.look(&mut observer);
        }
        let is_whole = look.node.table.incomplete.is_none();
        repair::notes::keep_version(observer.memo);
        if is_whole && self.request.wants_stacks {
            repair::notes::forget_finished_stacks(&look.judgement.findings);
        }
        look.judgement.findings = reconcile(attempted, look.judgement.findings, is_whole);
        self.report(look.judgement)
    }

    fn observer(&self) -> Observer<'_> {
        Observer::new(&self.request, &self.policy, self.deadline)
    }

    fn look(&self, observer: &mut Observer) -> Look {
        let mut look = self.look_without_asking(observer);
        self.ask_for_version(observer, &mut look);
        look
    }

    fn look_without_asking(&self, observer: &mut Observer) -> Look {
        let (node, watch) = observer.node();
        Look { judgement: checks::judge(&node, &self.policy), node, watch }
    }

    /// Only if a verdict depends on it.
    fn ask_for_version(&self, observer: &mut Observer, look: &mut Look) {
        if look.lacks_version() && observer.learn_version(&mut look.node) {
            look.judgement = checks::judge(&look.node, &self.policy);
        }
    }

    pub fn report(&self, Judgement { overview, findings }: Judgement) -> Report {
        Report { overview, findings, checks: self.policy.checks.clone(), ..Report::default() }
    }

    /// The table has /run/x where an operator may write /var/run/x.
    fn follow_links_in_keep(&mut self) {
        let real = self.policy.keep.iter().filter_map(|path| fs::canonicalize(path.as_path()).ok());
        let real: Vec<_> = real.map(BytePath::from_path).collect();
        self.policy.keep.extend(real);
    }
}

/// Joins the findings that were acted on with those of the last look. One is fixed if that look no
/// longer has it; where it saw only a part of the table, every action must be done as well.
fn reconcile(attempted: Vec<Finding>, last: Vec<Finding>, is_whole: bool) -> Vec<Finding> {
    let is_done = |action: &Action| action.status == Status::Done;
    let done_and_then = |earlier: &mut Finding, later: Vec<Action>| {
        earlier.actions.drain(..).filter(is_done).chain(later).collect()
    };
    let attempt_at = |findings: &[Finding], new: &Finding| {
        findings
            .iter()
            .position(|it| it.fixed && (it.check, &it.subject) == (new.check, &new.subject))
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
    for finding in &mut findings {
        finding.fixed &= is_whole || finding.actions.iter().all(is_done);
    }
    // What changed so that it needed no action was not fixed by the guard.
    findings.retain(|it| !it.fixed || it.actions.iter().any(is_done));
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Step;

    /// `statuses` has `d` for each action that is done, and `r` for one that is refused.
    fn finding(subject: &str, statuses: &str) -> Finding {
        let action = |letter| Action {
            step: Step::RemoveCgroup { path: BytePath::root() },
            status: if letter == 'd' { Status::Done } else { Status::Refused("".into()) },
        };
        Finding::warning(subject).actions(statuses.chars().map(action).collect())
    }

    fn joined(attempted: &[(&str, &str)], last: &[(&str, &str)], is_whole: bool) -> Vec<String> {
        let all = |list: &[(&str, &str)]| list.iter().map(|it| finding(it.0, it.1)).collect();
        let describe = |it: &Finding| {
            let statuses: String = it.actions.iter().map(|it| &it.status.name()[..1]).collect();
            format!("{} {statuses} {}", it.subject, if it.fixed { "fixed" } else { "left" })
        };
        reconcile(all(attempted), all(last), is_whole).iter().map(describe).collect()
    }

    #[test]
    fn a_finding_is_fixed_only_if_the_guard_acted_and_it_is_gone() {
        assert_eq!(joined(&[("a", "dr"), ("b", "r"), ("a", "d")], &[], true), ["a dd fixed"]);
        assert_eq!(
            joined(&[("a", "dr")], &[("a", "r"), ("a", "")], true),
            ["a dr left", "a  left"]
        );
        assert_eq!(joined(&[("a", "dr"), ("b", "d")], &[], false), ["a dr left", "b d fixed"]);
    }
}
