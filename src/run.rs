//! One run over a live node: look, repair, look again.

use std::fs;

use crate::checks::{self, Judgement, Policy};
use crate::deadline::Deadline;
use crate::node::Node;
use crate::observe::mountinfo::Watch;
use crate::observe::{Observer, Request};
use crate::path::BytePath;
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
        let mut look = self.look(&mut observer);
        for _ in 0..ROUNDS {
            let is_planned = |finding: &Finding| finding.actions.iter().any(Action::is_planned);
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
            if !actions.iter().any(is_worth_another_look) {
                break;
            }
            attempted.extend(findings.drain(..).filter(|it| !it.actions.is_empty()));
            look = self.look(&mut observer);
        }
        let stacks = &checks::mount_stack::CHECK;
        let has_no_stack = self.policy.runs(stacks)
            && !look.judgement.findings.iter().any(|it| it.check == stacks.id);
        repair::notes::leave(observer.memo, has_no_stack);
        look.judgement.findings = reconcile(attempted, look.judgement.findings);
        self.report(look.judgement)
    }

    fn observer(&self) -> Observer<'_> {
        Observer::new(&self.request, &self.policy, self.deadline)
    }

    fn look(&self, observer: &mut Observer) -> Look {
        let (mut node, watch) = observer.node();
        let mut judgement = checks::judge(&node, &self.policy);
        let lacks_version =
            judgement.findings.iter().any(|it| it.lacks == Some(Lack::KubeletVersion));
        if lacks_version && observer.learn_version(&mut node) {
            judgement = checks::judge(&node, &self.policy);
        }
        Look { node, watch, judgement }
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

/// Joins the findings that were acted on with those of the last look. One is fixed only if that
/// look no longer has it.
fn reconcile(attempted: Vec<Finding>, last: Vec<Finding>) -> Vec<Finding> {
    let attempts = attempted.len();
    let mut findings: Vec<Finding> = Vec::new();
    for (position, mut finding) in attempted.into_iter().chain(last).enumerate() {
        let is_over = position < attempts;
        finding.fixed = is_over;
        match findings
            .iter_mut()
            .find(|it| (it.check, &it.subject) == (finding.check, &finding.subject))
        {
            Some(earlier) if earlier.fixed => {
                earlier.actions.retain(|action| action.status == Status::Done);
                finding.actions.splice(0..0, earlier.actions.drain(..));
                if is_over {
                    earlier.actions = finding.actions;
                } else {
                    *earlier = finding;
                }
            }
            _ => findings.push(finding),
        }
    }
    // What changed so that it needed no action was not fixed by the guard.
    findings
        .retain(|it| !it.fixed || it.actions.iter().any(|action| action.status == Status::Done));
    findings
}
