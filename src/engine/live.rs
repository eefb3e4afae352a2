//! Looking at this node, and repairing it.

use std::collections::BTreeSet;
use std::{fs, mem};

use super::harm::StandingHarm;
use super::invocation::{Invocation, Mode};
use super::reconcile::reconcile;
use crate::checks::policy::Policy;
use crate::checks::{self, Judgement, guard, kubelet_unit, mount_stack};
use crate::facts::{Fact, Need, Node, Role};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::path::BytePath;
use crate::observe::mountinfo::SLOW_READ;
use crate::observe::{Observation, Observer};
use crate::plan::{Action, Finding, Lack, Reason, Severity};
use crate::repair::{self, Executor, Lock, MountRepairs, notes};

/// A repair can uncover the next fault, or find that the table has changed under it.
const ROUNDS: usize = 4;

pub struct LiveRun<'a> {
    invocation: &'a Invocation,
    policy: Policy,
    harm: &'a StandingHarm,
    observer: Observer,
    /// Read at every look, whether or not a check needs them.
    standing_needs: BTreeSet<Need>,
}

struct Look {
    observation: Observation,
    judgement: Judgement,
}

pub fn fix(invocation: &Invocation, harm: &StandingHarm) -> Judgement {
    let lock = Lock::acquire(invocation.deadline.share(0.5));
    let mut run = LiveRun::new(invocation, harm);
    let Err(error) = &lock else {
        run.observer.keep_namespaces_open();
        return run.repair();
    };
    // Looking needs no lock, and a kubelet that would do harm must still be held back.
    let mut judgement = run.check();
    let trouble = Finding::unknown(format!("nothing was repaired: {error}"));
    judgement.findings.push(Finding { check: guard::CHECK.id, ..trouble });
    judgement
}

impl<'a> LiveRun<'a> {
    pub fn new(invocation: &'a Invocation, harm: &'a StandingHarm) -> Self {
        let Invocation { kubelet, role, mode, deadline, policy, .. } = invocation;
        // The table has /run/x where an operator may write /var/run/x.
        let real = policy.keep.iter().filter_map(|path| fs::canonicalize(path.as_path()).ok());
        let keep = real.map(BytePath::from_path).chain(policy.keep.clone()).collect();
        Self {
            invocation,
            policy: Policy { keep, ..policy.clone() },
            harm,
            observer: Observer::new(kubelet, *role, *mode == Mode::Repair, *deadline),
            standing_needs: BTreeSet::new(),
        }
    }

    pub fn check(mut self) -> Judgement {
        self.look().judgement
    }

    pub fn snapshot(mut self) -> Node {
        // With other options, a replay may plan unmounts that this look does not.
        self.standing_needs.extend([Need::Namespaces, Need::RunningKubelet, Need::Pods]);
        // Or it may state other flags.
        let root = self.observer.settings().map_or("/", |it| &it.cgroup_root);
        let trees = [Driver::Cgroupfs, Driver::Systemd].map(|driver| PodTree::new(root, driver));
        self.standing_needs
            .extend(trees.iter().flatten().map(|it| Need::Cgroup(it.pod_root.clone())));
        self.standing_needs.extend(trees[1].clone().map(Need::Strays));
        self.look().observation.node
    }

    fn repair(mut self) -> Judgement {
        let mut attempted = Vec::new();
        let mut look = self.look_without_version();
        // `kubelet --version` reads the table too, so it waits until that is quick.
        let mut owes_version = look.lacks_version() && look.will_collapse_a_slow_table();
        if !owes_version {
            self.ask_for_version(&mut look);
        }
        for _ in 0..ROUNDS {
            if !look.actions().any(Action::is_planned) {
                break;
            }
            self.carry_out(&mut look);
            let is_worth_another_look =
                |it: &Action| it.is_done() || it.status.reason() == Some(&Reason::TableChanged);
            if !mem::take(&mut owes_version) && !look.actions().any(is_worth_another_look) {
                break;
            }
            // What is gone from the host may be left in a container.
            self.standing_needs.extend(look.observation.read.take(&Need::Namespaces));
            attempted
                .extend(look.judgement.findings.into_iter().filter(|it| !it.actions.is_empty()));
            self.observer.ask_again_for_unit();
            look = self.look();
        }
        self.conclude(attempted, look)
    }

    fn carry_out(&self, Look { observation, judgement }: &mut Look) {
        let (node, deadline) = (&observation.node, self.invocation.deadline.share(0.9));
        let kubelet_may_run = || {
            self.invocation.role == Role::Periodic
                || !matches!(self.observer.running_kubelet(), Fact::Known(None))
        };
        let mounts = observation
            .open
            .take()
            .map(|open| MountRepairs::new(node, open, &kubelet_may_run, deadline));
        let mut executor = Executor { node, deadline, kubelet_may_run: &kubelet_may_run, mounts };
        for findings in judgement.findings.chunk_by_mut(|one, other| one.check == other.check) {
            let mut actions: Vec<_> = findings.iter_mut().flat_map(|it| &mut it.actions).collect();
            repair::announce(&actions);
            executor.carry_out(&mut actions);
            findings.iter().for_each(|it| self.harm.update(it));
        }
    }

    fn conclude(self, attempted: Vec<Finding>, Look { observation, judgement }: Look) -> Judgement {
        let Judgement { overview, findings: last } = judgement;
        let in_doubt: Vec<_> =
            last.iter().filter(|it| it.severity == Severity::Unknown).map(|it| it.check).collect();
        let could_tell = |check: &str| !in_doubt.contains(&check);

        let stacks = mount_stack::CHECK.id;
        let of_stacks: Vec<_> = last.iter().filter(|it| it.check == stacks).collect();
        let has_judged_stacks = self.policy.runs(stacks) && could_tell(stacks);
        notes::forget_finished(&observation.node, has_judged_stacks.then_some(&of_stacks));
        notes::keep_version(self.observer.memo);

        let mut findings = reconcile(attempted, last, could_tell);
        for harm in self.harm.findings().into_iter().filter(|it| !could_tell(it.check)) {
            if !findings.iter().any(|it| it.is_same(&harm)) {
                findings.push(harm);
            }
        }
        kubelet_unit::drop_if_explained(&mut findings);
        Judgement { overview, findings }
    }

    fn look(&mut self) -> Look {
        let mut look = self.look_without_version();
        self.ask_for_version(&mut look);
        look
    }

    fn look_without_version(&mut self) -> Look {
        let mut observation = self.observer.observe();
        Look { judgement: self.judge(&mut observation), observation }
    }

    /// Only if a verdict depends on it.
    fn ask_for_version(&mut self, look: &mut Look) {
        if look.lacks_version() && self.observer.learn_version(&mut look.observation.node) {
            look.judgement = self.judge(&mut look.observation);
        }
    }

    /// One fact can lead a check to need the next.
    fn judge(&self, observation: &mut Observation) -> Judgement {
        loop {
            let needs = &checks::needs(&observation.node, &self.policy) | &self.standing_needs;
            if !self.observer.read(observation, needs) {
                return checks::judge(&observation.node, &self.policy, &|it| self.harm.update(it));
            }
        }
    }
}

impl Look {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.judgement.findings.iter().flat_map(|it| &it.actions)
    }

    fn lacks_version(&self) -> bool {
        self.judgement.findings.iter().any(|it| it.lacks == Some(Lack::KubeletVersion))
    }

    fn will_collapse_a_slow_table(&self) -> bool {
        self.observation.read_time >= SLOW_READ
            && self.actions().any(|it| it.is_planned() && it.step.duplicate().is_some())
    }
}
