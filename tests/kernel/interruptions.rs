//! Killed at any step, the guard leaves a node that the next run finishes: safety rule 9.

use std::collections::BTreeSet;
use std::fs::File;

use crate::harness::*;

/// The system calls with which `fix` changes the node.
const STEPS: [&str; 4] = ["flock", "mount", "umount2", "unlinkat"];
const STRAY: &str = "/kubepods.slice/kubepods";

/// All that a repair may change, apart from the mounts' ids and from identical layers: a stack
/// that the killed run took below the threshold is no fault any more.
fn state(node: &Node) -> BTreeSet<String> {
    let describe =
        |mount: &Mount| format!("{} {} shared={}", mount.point, mount.root, mount.shared.is_some());
    let mut state: BTreeSet<_> = Table::read().iter().map(describe).collect();
    state.extend(node.directories(STRAY).into_iter().filter(|directory| exists(directory)));
    state
}

/// `break_node` returns whatever has to last until the repair is over.
fn kill_at_every_step<T>(options: &str, break_node: impl Fn(&Node) -> T) {
    sandbox_with(&[Strace::NEED], |node| {
        let guard = Guard::new().kubelet("kubelet --cgroup-driver=systemd").with(options);
        let _held = break_node(node);
        let whole = Strace::around(&guard, &format!("-e trace={}", STEPS.join(","))).run("fix");
        assert!(!whole.actions("done").is_empty() && whole.actions("refused").is_empty());
        let (repaired, trace) = (state(node), Strace::log());

        for call in STEPS {
            // strace counts by thread, and each line starts with that.
            let callers: Vec<_> = trace
                .iter()
                .filter_map(|line| Some(line.split_once(&format!(" {call}("))?.0))
                .collect();
            let calls = callers
                .iter()
                .map(|one| callers.iter().filter(|caller| *caller == one).count())
                .max()
                .unwrap_or(0);
            for (count, moment) in
                (1..=calls).flat_map(|count| [(count, "before"), (count, "after")])
            {
                take_notes();
                node.reboot();
                let _held = break_node(node);
                let killed = match moment {
                    "before" => {
                        Strace::injecting(&guard, call, &format!("signal=KILL:when={count}"))
                            .run("fix")
                    }
                    _ => Strace::pause_after(&guard, call, count).kill(),
                };
                // strace gives up by itself if the kill comes while it is still stopping a thread.
                assert!(killed.status.is_none() || killed.stderr.contains("PTRACE_LISTEN"));
                assert_eq!(killed.stdout, "", "the guard came to its end");
                assert_eq!(guard.run("fix").status, Some(0));
                let differences = &state(node) ^ &repaired;
                assert!(differences.is_empty(), "{moment} {call} number {count}: {differences:?}");
                assert!(guard.run("check").findings().is_empty());
            }
        }
    });
}

#[test]
fn among_leaks_and_strays() {
    kill_at_every_step("", |node| {
        node.create_cgroup(STRAY);
        node.leak_tree(&node.container(1), "/run/rootfs");
        node.leak_nested(&node.container(2));
        bind(&node.directory(&node.container(3)), "/run/m");
        File::open("/run/m").unwrap()
    });
}

#[test]
fn in_a_tree_that_only_one_mount_shows_to_be_a_leak() {
    kill_at_every_step("", |node| {
        let [leak, whole] =
            node.names.each_ref().map(|name| format!("/var/rootfs/sys/fs/cgroup/{name}"));
        bind(&node.directory(&node.container(1)), &leak);
        bind(&node.hierarchies[1], &whole);
    });
}

#[test]
fn in_a_copy_that_is_a_peer_of_the_real_tree() {
    kill_at_every_step("--unmount-copies", |_| rbind("/sys/fs/cgroup", "/var/rkt/sys/fs/cgroup"));
}

#[test]
fn in_a_busy_stack() {
    kill_at_every_step("", |node| {
        node.double_token(5);
        File::open(ACCOUNT).unwrap()
    });
}

#[test]
fn in_a_stack_with_mounts_inside() {
    kill_at_every_step("--stack-depth 3", |node| {
        node.double_token(3);
        tmpfs(&format!("{ACCOUNT}/volume"));
    });
}
