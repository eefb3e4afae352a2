//! Looking at this node, and repairing it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::harm::StandingHarm;
use super::invocation::Invocation;
use super::reconcile::reconcile;
use crate::checks::policy::Policy;
use crate::checks::{self, Judgement, guard, kubelet_settings, mount_stack, nested_kubepods};
use crate::facts::{Need, Node, Task};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::path::BytePath;
use crate::observe::mountinfo::SLOW_READ;
use crate::observe::{Observation, Observer};
use crate::os::deadline::{Deadline, Wait};
use crate::os::reach;
use crate::plan::{Action, ActiveKubelet, Circumstances, Finding, Lack, Reason, Severity};
use crate::repair::{self, Executor, Lock, MountRepairs, Shield, notes};

/// A repair can uncover the next fault, or find that the table has changed under it.
const ROUNDS: usize = 4;

/// The cgroup mounts are among the table's first lines, so the verdict of harm waits for no more.
const FIRST_READ: Duration = Duration::from_secs(1);

pub struct LiveRun<'a> {
    invocation: &'a Invocation,
    policy: Policy,
    harm: &'a StandingHarm,
    observer: Observer,
    /// Read at every look, whether or not a check needs them.
    standing_needs: BTreeSet<Need>,
    /// The findings of earlier looks that were acted on.
    attempted: Vec<Finding>,
}

struct Look {
    observation: Observation,
    judgement: Judgement,
}

pub fn fix(invocation: &Invocation, harm: &StandingHarm, shield: &Shield) -> Judgement {
    let mut run = LiveRun::new(invocation, harm);
    // A trial takes seconds, so it is made outside the lock.
    if run.is_to_try_the_kubelet() {
        let mut observation = run.judge_harm();
        run.observer.try_the_kubelet(&invocation.kubelet, &mut observation.node);
        run.observer.keep_table_of(observation);
    }
    let lock = Lock::acquire(Deadline::after(Duration::ZERO)).or_else(|_busy| {
        run.judge_harm();
        Lock::acquire(invocation.deadline.for_wait(Wait::Lock))
    });
    let Err(error) = &lock else {
        run.observer.keep_namespaces_open();
        return run.repair(shield);
    };
    // Looking needs no lock.
    let mut judgement = run.check();
    let trouble = Finding::unknown(guard::LOCKED, format!("nothing was repaired: {error:#}"));
    judgement.add(Finding { check: guard::CHECK.id, ..trouble });
    judgement
}

impl<'a> LiveRun<'a> {
    pub fn new(invocation: &'a Invocation, harm: &'a StandingHarm) -> Self {
        let Invocation { kubelet, run, hook_mode, deadline, policy, .. } = invocation;
        Self {
            invocation,
            policy: policy.clone(),
            harm,
            observer: Observer::new(kubelet, *run, *hook_mode, *deadline),
            standing_needs: BTreeSet::new(),
            attempted: Vec::new(),
        }
    }

    pub fn check(mut self) -> Judgement {
        let mut observation = self.observe_and_judge_harm();
        self.follow_links_in_kept_paths();
        if self.is_to_try_the_kubelet() {
            self.observer.try_the_kubelet(&self.invocation.kubelet, &mut observation.node);
        }
        let look = self.look(observation, &self.policy.clone());
        if let Some(findings) = self.verdict_on_stacks(&look.judgement.findings) {
            notes::tell_the_hook(&look.observation.node, &findings);
        }
        look.judgement
    }

    pub fn snapshot(mut self) -> Node {
        // With other options, a replay may plan unmounts that this look does not.
        self.standing_needs.extend([Need::Namespaces, Need::RunningKubelet, Need::Pods]);
        // Or it may state other flags.
        let root = self.observer.settings().map_or("/", |settings| &settings.cgroup_root);
        let trees = [Driver::Cgroupfs, Driver::Systemd].map(|driver| PodTree::new(root, driver));
        self.standing_needs
            .extend(trees.iter().flatten().map(|pods| Need::Cgroup(pods.pod_root.clone())));
        self.standing_needs.extend(trees[1].clone().map(Need::Strays));
        let mut observation = self.observe();
        self.observer.try_the_kubelet(&self.invocation.kubelet, &mut observation.node);
        self.look(observation, &self.policy.clone()).observation.node
    }

    fn repair(mut self, shield: &Shield) -> Judgement {
        let mut observation = self.observe_and_judge_harm();
        self.follow_links_in_kept_paths();
        let policy = self.policy.clone();
        if mount_stack::expects_a_collapse(&observation.node, &policy) {
            observation = self.repair_all_but_stacks(observation, shield);
        }
        let mut look = self.look_before_collapse(observation, &policy);
        for _ in 0..ROUNDS {
            if look.has_plan() {
                self.carry_out(&mut look, shield);
            }
            if !look.is_outdated() && !self.owes_version(&look) {
                break;
            }
            let observation = self.observe_after(look);
            look = self.look(observation, &policy);
        }
        self.conclude(look)
    }

    /// What the kubelet needs comes before a collapse, which can use up the time: safety rule 9.
    fn repair_all_but_stacks(&mut self, observation: Observation, shield: &Shield) -> Observation {
        let policy = self.policy.narrowed(|check| check != mount_stack::CHECK.id);
        let mut look = self.look_before_collapse(observation, &policy);
        if !look.has_plan() {
            return look.observation;
        }
        self.carry_out(&mut look, shield);
        self.observe_after(look)
    }

    fn carry_out(&self, Look { observation, judgement }: &mut Look, shield: &Shield) {
        // The next look may take as long as this one has.
        let deadline = self.invocation.deadline.for_work().leaving(observation.began.elapsed());
        let node = &observation.node;
        let find_kubelet =
            || ActiveKubelet::of(node.live.as_ref()?, &self.observer.running_kubelet());
        let mounts = (observation.open.take())
            .map(|open| MountRepairs::new(node, open, &find_kubelet, shield, deadline));
        let circumstances = Circumstances { node, deadline, find_kubelet: &find_kubelet };
        let mut executor = Executor { circumstances, mounts };
        for findings in judgement.findings.chunk_by_mut(|one, other| one.check == other.check) {
            let mut actions: Vec<_> =
                findings.iter_mut().flat_map(|finding| &mut finding.actions).collect();
            repair::announce(&actions);
            executor.carry_out(&mut actions);
            findings.iter().for_each(|finding| self.harm.update(finding));
        }
    }

    fn conclude(self, Look { observation, judgement }: Look) -> Judgement {
        let Judgement { overview, findings: last, mut outcomes } = judgement;
        let in_doubt: Vec<_> = last
            .iter()
            .filter(|finding| finding.severity == Severity::Unknown)
            .map(|finding| finding.check)
            .collect();
        let could_tell = |check: &str| !in_doubt.contains(&check);

        let of_stacks = self.verdict_on_stacks(&last);
        notes::forget_finished(&observation.node, of_stacks.as_deref());
        of_stacks.inspect(|findings| notes::tell_the_hook(&observation.node, findings));
        notes::keep_version(self.observer.memo);

        let mut findings = reconcile(self.attempted, last, could_tell);
        for harm in self.harm.findings().into_iter().filter(|finding| !could_tell(finding.check)) {
            if !findings.iter().any(|finding| finding.is_same(&harm)) {
                findings.push(harm);
            }
        }
        findings.iter().for_each(|finding| outcomes.add_finding(finding));
        checks::drop_repeats(&mut findings);
        Judgement { overview, findings, outcomes }
    }

    /// The table has /run/x where an operator may write /var/run/x.
    fn follow_links_in_kept_paths(&mut self) {
        let named = &self.invocation.policy.keep;
        let real = named.iter().map(|path| BytePath::from_path(reach::route(path.as_path()).end));
        self.policy.keep.extend(real);
    }

    fn is_to_try_the_kubelet(&self) -> bool {
        self.policy.runs(kubelet_settings::CHECK.id) && self.observer.is_to_try_the_kubelet()
    }

    /// The findings of `mount-stack`, if that check has run and could tell.
    fn verdict_on_stacks<'f>(&self, findings: &'f [Finding]) -> Option<Vec<&'f Finding>> {
        let id = mount_stack::CHECK.id;
        let of_stacks: Vec<_> = findings.iter().filter(|finding| finding.check == id).collect();
        let could_tell = of_stacks.iter().all(|finding| finding.severity != Severity::Unknown);
        (self.policy.runs(id) && could_tell).then_some(of_stacks)
    }

    fn observe(&mut self) -> Observation {
        self.observer.observe(self.invocation.deadline)
    }

    /// Keeps what `look` has acted on, and reads the node anew.
    fn observe_after(&mut self, mut look: Look) -> Observation {
        // What is gone from the host may be left in a container.
        self.standing_needs.extend(look.observation.read.take(&Need::Namespaces));
        let findings = look.judgement.findings.into_iter();
        self.attempted.extend(findings.filter(|finding| !finding.actions.is_empty()));
        self.observer.ask_again_for_unit();
        self.observe()
    }

    /// The verdict of harm is reached and written before any other fact is read.
    fn observe_and_judge_harm(&mut self) -> Observation {
        if self.invocation.run.task == Task::Glance {
            return self.observe();
        }
        let observation = self.judge_harm();
        let was_hurried = self.invocation.run.is_hook() && observation.was_cut_short;
        if was_hurried { self.observe() } else { observation }
    }

    fn judge_harm(&mut self) -> Observation {
        let Invocation { run, deadline, .. } = *self.invocation;
        let observation = self.observer.observe(if run.is_hook() {
            deadline.at_most(FIRST_READ)
        } else {
            deadline
        });
        let policy = self.policy.narrowed(|check| check == nested_kubepods::CHECK.id);
        self.look_before_collapse(observation, &policy).observation
    }

    /// Asks the kubelet for its version if a verdict depends on it.
    fn look(&mut self, mut observation: Observation, policy: &Policy) -> Look {
        let mut look = Look { judgement: self.judge(&mut observation, policy), observation };
        if self.owes_version(&look) {
            self.observer.learn_version(&mut look.observation.node);
            look.judgement = self.judge(&mut look.observation, policy);
        }
        look
    }

    /// `kubelet --version` reads the mount table too, so it is put off while the table is slow to read.
    fn look_before_collapse(&mut self, mut observation: Observation, policy: &Policy) -> Look {
        if observation.read_time < SLOW_READ {
            return self.look(observation, policy);
        }
        Look { judgement: self.judge(&mut observation, policy), observation }
    }

    fn owes_version(&self, look: &Look) -> bool {
        let mut findings = look.judgement.findings.iter();
        !self.observer.has_asked_for_version()
            && findings.any(|finding| finding.lacks == Some(Lack::KubeletVersion))
    }

    /// One fact can lead a check to need the next.
    fn judge(&self, observation: &mut Observation, policy: &Policy) -> Judgement {
        loop {
            let needs = &checks::needs(&observation.node, policy) | &self.standing_needs;
            if !self.observer.read(observation, needs) {
                return checks::judge(&observation.node, policy, &|found| self.harm.update(found));
            }
        }
    }
}

impl Look {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.judgement.findings.iter().flat_map(|finding| &finding.actions)
    }

    fn has_plan(&self) -> bool {
        self.actions().any(Action::is_planned)
    }

    /// Whether the node has changed since, by a repair or otherwise.
    fn is_outdated(&self) -> bool {
        self.actions()
            .any(|action| action.is_done() || action.status.reason() == Some(&Reason::TableChanged))
    }
}
