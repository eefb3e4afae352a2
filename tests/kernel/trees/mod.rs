//! The safety rules against the real kernel, on random mount trees.
//!
//! `TREES=N` sets how many, and `SEED=S` the first seed: tree number `n` has the seed `S + n`,
//! so `SEED=S TREES=1` repeats one.

mod grow;
mod judge;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{env, mem, thread};

use self::grow::Forest;
use self::judge::Witness;
use crate::harness::*;

const FAILURES_SHOWN: usize = 3;
const STACK_DEPTH: usize = 3;
/// The changes after that many repeat the earlier ones, layer by layer, and are sampled.
const EVERY_KILL_UP_TO: usize = 16;

/// How often each kind of work came up.
type Tally = BTreeMap<&'static str, usize>;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("expected a number"))
}

#[test]
fn fix_removes_what_it_planned_and_nothing_else() {
    sandbox_with(USERS_TOOLS, |node| {
        let _impostors = [("/opt/kubelet-logs", "-f"), ("/opt/agent", "--fail-swap-on")]
            .map(|(program, flag)| run_as(program, flag, AS_NOBODY));
        let (first, trees) = (setting("SEED", 0), setting("TREES", 60));
        let _live = node.run_in(&node.container(grow::LIVE));
        let (mut tally, mut failed) = (Tally::new(), Vec::new());
        for seed in first..first + trees {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| Trial::new(node, seed, &mut tally).run()));
            let notes = take_notes();
            if outcome.is_err() {
                failed.push(seed);
                println!("SEED={seed} failed");
                if failed.len() <= FAILURES_SHOWN {
                    println!("{notes}");
                }
            }
        }
        announce(&format!("{trees} trees from seed {first}, {} failed: {tally:?}", failed.len()));
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
        assert!(
            trees < 50 || tally["with unmounts"] as u64 > trees / 3,
            "the trees ask too little"
        );
    });
}

struct Trial<'a> {
    node: &'a Node,
    seed: u64,
    unmount_copies: bool,
    guard: Guard,
    tally: &'a mut Tally,
}

impl<'a> Trial<'a> {
    fn new(node: &'a Node, seed: u64, tally: &'a mut Tally) -> Self {
        let unmount_copies = seed.is_multiple_of(5);
        // With the old kubelets' rule, the plan would depend on the machine's other hierarchies.
        let guard = Guard::new()
            .with(&format!("--stack-depth {STACK_DEPTH} --unmount-copies={unmount_copies}"));
        Self { node, seed, unmount_copies, guard, tally }
    }

    fn run(mut self) {
        let fix = match self.seed % 8 {
            0..4 => self.undisturbed(),
            4..7 => self.beside_a_kubelet(),
            _ => self.killed_before_each_change(),
        };
        let done = fix.actions("done");
        self.count("with unmounts", !done.is_empty());
        self.count(
            "with leaks unmounted",
            done.iter().any(|action| action["check"] == "cgroup-leak"),
        );
        self.count(
            "with stacks collapsed",
            done.iter().any(|action| action["check"] == "mount-stack"),
        );
        self.count(
            "with unmounts in a container",
            done.iter().any(|action| action["namespace"].is_object()),
        );
        self.count("with refusals", !fix.actions("refused").is_empty());
    }

    fn count(&mut self, what: &'static str, did_happen: bool) {
        *self.tally.entry(what).or_default() += usize::from(did_happen);
    }

    fn undisturbed(&mut self) -> Outcome {
        let forest = Forest::grow(self.node, self.seed);
        let witness = Witness::new(&forest.namespaces, self.unmount_copies);
        let (fix, _) = self.guard.repair_in_rounds();
        assert_eq!((fix.status, fix.reasons("failed")), (Some(0), String::new()));
        witness.confirm_no_harm(&forest.namespaces);
        assert!(!fix.says("a kubelet is running"), "a user's process passes for a kubelet");
        if let Some(pid) = forest.users_process() {
            let mut actions = fix.report["actions"].as_array().unwrap().iter();
            assert!(actions.all(|action| action["namespace"]["pid"] != pid), "a user is repaired");
            assert!(!fix.reasons("refused").contains(&format!("process {pid} ")), "a user blocks");
            self.count("with a user's namespace", true);
        }

        let reports = |check: &str| fix.verdicts().contains(&format!("{check} warning"));
        let is_left = Table::read().iter().any(judge::is_leak);
        assert!(reports("cgroup-leak") || !is_left, "a leak is left and not reported");
        assert!(
            is_left || !reports("cgroup-leak") || self.unmount_copies,
            "a leak is reported and none is left"
        );
        let is_hidden = judge::has_stack_out_of_sight(&forest.namespaces, STACK_DEPTH);
        assert!(reports("mount-stack") || !is_hidden, "a container's stack is not reported");
        fix
    }

    /// The node changes after the plan is made, and a volume is mounted just before each step.
    fn beside_a_kubelet(&mut self) -> Outcome {
        let mut forest = Forest::grow(self.node, self.seed);
        let _kubelet = self.node.start_kubelet();
        let (mut witness, mut volumes) = (None, Vec::new());
        let mut is_slow = self.seed % 32 == 4;
        let fix = trace(&self.guard, "fix", |call| {
            match call {
                Call::ReadTable if mem::take(&mut is_slow) => {
                    thread::sleep(Duration::from_millis(210))
                }
                Call::Log if witness.is_none() => {
                    forest.meddle();
                    witness = Some(Witness::new(&forest.namespaces, self.unmount_copies));
                }
                Call::ChangeMounts => {
                    let volume = forest
                        .mount_volume(&format!("volume{}", volumes.len()))
                        .map(|path| (0, path));
                    volumes.extend(
                        volume.map(|path| (judge::places_of(&forest.namespaces, &path), path)),
                    );
                }
                _ => {}
            }
            Next::Continue
        });
        assert_eq!(fix.status, Some(0));
        for (places, volume) in &volumes {
            assert!(
                judge::places_of(&forest.namespaces, volume).is_superset(places),
                "a new volume vanished: {volume:?}"
            );
            self.count("volumes mounted meanwhile", true);
        }
        witness.inspect(|witness| witness.confirm_no_harm(&forest.namespaces));
        fix
    }

    /// Grows the tree again for each system call that changes a mount, until a run comes to its end.
    fn killed_before_each_change(&mut self) -> Outcome {
        let mut survives = 1;
        loop {
            take_notes();
            note(&format!("killed after {survives} changes"));
            let forest = Forest::grow(self.node, self.seed);
            let witness = Witness::new(&forest.namespaces, self.unmount_copies);
            let mut changes = 0;
            let first = trace(&self.guard, "fix", |call| {
                changes += usize::from(call == Call::ChangeMounts);
                if changes > survives { Next::Kill } else { Next::Continue }
            });
            assert_eq!(self.guard.run("fix").status, Some(0));
            witness.confirm_no_harm(&forest.namespaces);
            if first.status.is_some() {
                return first;
            }
            self.count("kills", true);
            survives += if survives < EVERY_KILL_UP_TO { 1 } else { survives };
        }
    }
}
