//! The guard's model of propagation against the kernel's, on random mount trees.
//!
//! `TREES=N` sets how many, and `SEED=S` the first seed: tree number `n` has the seed `S + n`,
//! so `SEED=S TREES=1` repeats one.

mod grow;
mod judge;

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::grow::Garden;
use self::judge::{Side, Witness};
use crate::harness::*;

const FAILURES_SHOWN: usize = 3;

/// How many trees gave the guard each kind of work.
#[derive(Debug, Default)]
struct Tally {
    with_unmounts: u64,
    with_leaks_unmounted: u64,
    with_stacks_collapsed: u64,
    with_refusals: u64,
    with_a_further_round: u64,
    with_a_second_namespace: u64,
    with_a_mount_uncovered_there: u64,
    mounts_removed: usize,
}

impl Tally {
    fn add(&mut self, fix: &Outcome, garden: &Garden) {
        let done = fix.actions("done");
        let by = |check: &str| u64::from(done.iter().any(|it| it["check"] == check));
        self.with_unmounts += u64::from(!done.is_empty());
        self.with_leaks_unmounted += by("cgroup-leak");
        self.with_stacks_collapsed += by("mount-stack");
        self.with_refusals += u64::from(!fix.actions("refused").is_empty());
        self.with_a_second_namespace += u64::from(garden.container.is_some());
        self.mounts_removed += fix.mount_ids("done").len();
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("expected a number"))
}

#[test]
fn fix_removes_what_it_planned_and_nothing_else() {
    sandbox(|node| {
        let (first, trees) = (setting("SEED", 0), setting("TREES", 60));
        let _live = node.run_in(&node.container(grow::LIVE));
        let (mut tally, mut failed) = (Tally::default(), Vec::new());
        for seed in first..first + trees {
            let passed =
                catch_unwind(AssertUnwindSafe(|| try_tree(node, seed, &mut tally))).is_ok();
            let notes = take_notes();
            if !passed {
                failed.push(seed);
                println!("SEED={seed} failed");
                if failed.len() <= FAILURES_SHOWN {
                    println!("{notes}");
                }
            }
        }
        announce(&format!("{trees} trees from seed {first}, {} failed: {tally:?}", failed.len()));
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
        assert!(trees < 50 || tally.with_unmounts > trees / 2, "the trees ask too little");
    });
}

/// Each of these puts a container's own mount where an unmount can reach it by a roundabout way.
#[test]
fn rare_trees_lose_no_mount_of_a_container() {
    sandbox(|node| {
        let _live = node.run_in(&node.container(grow::LIVE));
        for seed in [3258, 3706, 4442, 8777] {
            try_tree(node, seed, &mut Tally::default());
        }
    });
}

fn try_tree(node: &Node, seed: u64, tally: &mut Tally) {
    node.reboot();
    let garden = Garden::grow(node, seed);
    let unmount_copies = seed.is_multiple_of(4);
    let host = Witness::new(Side::Host, unmount_copies);
    let container = garden
        .container
        .as_ref()
        .map(|it| (it, it.enter(|| Witness::new(Side::Container, unmount_copies))));

    // With the old kubelets' rule, the plan would depend on the machine's other hierarchies.
    let guard = Guard::new().with(&format!("--stack-depth 3 --unmount-copies={unmount_copies}"));
    let (fix, further) = guard.repair_in_rounds();
    tally.add(&fix, &garden);
    tally.with_a_further_round += u64::from(!further.is_empty());
    assert_eq!((fix.status, fix.reasons("failed")), (Some(0), String::new()));
    host.confirm_no_harm();
    if let Some((namespace, witness)) = container {
        let has_uncovered = namespace.enter(|| witness.confirm_no_harm());
        tally.with_a_mount_uncovered_there += u64::from(has_uncovered);
    }
    let is_reported = fix.verdicts().contains(&"cgroup-leak warning".into());
    let is_left = Table::read().iter().any(judge::is_leak);
    assert!(is_reported || !is_left, "a leak is left and not reported");
    assert!(is_left || !is_reported || unmount_copies, "a leak is reported and none is left");
}
