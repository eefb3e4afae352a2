//! Others change the node while the guard works: safety rules 6 and 9.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use crate::harness::*;

const LEAK: &str = "/run/x/leak";
const STRAY: &str = "/kubepods.slice/kubepods";

/// Between plan and act. The guard polls the table once it has read it and again before it acts,
/// and then writes a log line, on which a slow journal can keep it waiting.
const MOMENTS: [(&str, usize); 3] = [("ppoll", 1), ("ppoll", 2), ("write", 1)];

/// At each moment, has `meddle` change the broken node and name a path that must not change again.
fn race(break_node: impl Fn(&Node), meddle: impl Fn(&Node) -> String) {
    sandbox_with(&[Strace::NEED], |node| {
        for (call, count) in MOMENTS {
            take_notes();
            node.reboot();
            break_node(node);
            let guard = Strace::pause_after(&Guard::new(), call, count);
            let path = meddle(node);
            let table = Table::read();
            let sight = || table.sights().remove(&path).unwrap();
            let before = sight();
            assert_eq!(guard.resume().status, Some(0));
            assert_eq!(sight(), before, "{path}, after {call} number {count}");
        }
    });
}

fn leak(node: &Node) {
    bind(&node.directory(&node.container(1)), LEAK);
    make(PRIVATE, LEAK);
}

#[test]
fn a_mount_that_replaces_the_leak_stays() {
    race(leak, |_| {
        unmount(LEAK);
        tmpfs(LEAK);
        LEAK.into()
    });
}

#[test]
fn a_replacement_of_the_same_hierarchy_stays() {
    // The kernel is likely to give it the leak's id as well.
    race(leak, |node| {
        unmount(LEAK);
        bind(&node.hierarchies[0], LEAK);
        LEAK.into()
    });
}

#[test]
fn a_mount_that_covers_the_leak_stays() {
    race(leak, |_| {
        tmpfs(LEAK);
        LEAK.into()
    });
}

#[test]
fn a_link_in_place_of_a_directory_is_not_followed() {
    let break_node = |node: &Node| {
        leak(node);
        tmpfs("/var/volumes/leak");
    };
    race(break_node, |_| {
        fs::rename("/run/x", "/run/moved").unwrap();
        symlink("/var/volumes", "/run/x").unwrap();
        "/var/volumes/leak".into()
    });
}

#[test]
fn a_mount_that_appears_inside_a_leaked_tree_stays() {
    let volume = "/run/rootfs/sys/fs/cgroup/volume";
    let break_node = |node: &Node| drop(node.leak_tree(&node.container(1), "/run/rootfs"));
    race(break_node, |_| {
        tmpfs(volume);
        volume.into()
    });
}

#[test]
fn so_does_one_that_appears_between_the_unmount_and_the_detach() {
    let volume = "/run/rootfs/sys/fs/cgroup/volume";
    sandbox_with(&[Strace::NEED], |node| {
        node.leak_tree(&node.container(1), "/run/rootfs");
        let guard = Strace::pause_after(&Guard::new(), "umount2", 1);
        assert!(Strace::log().iter().any(|line| line.contains("EBUSY")));
        tmpfs(volume);
        let sight = || Table::read().sights().remove(volume);
        let before = sight();
        assert_eq!(guard.resume().status, Some(0));
        assert!(before.is_some() && sight() == before);
    });
}

#[test]
fn the_last_layer_of_a_stack_that_somebody_else_collapsed_stays() {
    race(
        |node| node.double_token(5),
        |_| {
            unmount(ACCOUNT);
            ACCOUNT.into()
        },
    );
}

#[test]
fn a_stack_that_doubles_meanwhile_keeps_its_files() {
    race(
        |node| node.double_token(5),
        |_| {
            bind(TOKEN, ACCOUNT);
            ACCOUNT.into()
        },
    );
}

#[test]
fn a_stray_that_gains_a_process_stays_and_holds_the_kubelet_back() {
    sandbox_with(&[Strace::NEED], |node| {
        node.create_cgroup(STRAY);
        let guard = Guard::new().kubelet("kubelet --cgroup-driver=systemd").with("--fail-on harm");
        let guard = Strace::pause_after(&guard, "write", 1);
        let mut process = node.run_in(STRAY);
        assert_eq!(guard.resume().status, Some(1));
        assert!(process.is_alive() && exists(&node.directory(STRAY)));
    });
}

#[test]
fn a_directory_that_takes_a_strays_path_stays() {
    sandbox_with(&[Strace::NEED], |node| {
        node.create_cgroup(STRAY);
        let guard = Guard::new().kubelet("kubelet --cgroup-driver=systemd");
        let guard = Strace::pause_after(&guard, "write", 1);
        tmpfs(&node.directory("/kubepods.slice"));
        mkdir(&node.directory(STRAY));
        guard.resume();
        assert!(exists(&node.directory(STRAY)));
    });
}

#[test]
fn a_second_guard_changes_nothing_while_the_first_works() {
    sandbox_with(&[Strace::NEED], |node| {
        for run_is_read_only in [false, true] {
            node.reboot();
            leak(node);
            node.double_token(5);
            if run_is_read_only {
                make_read_only("/run");
            }
            let first = Strace::pause_after(&Guard::new(), "umount2", 1);
            let patient = Guard::new().spawn("fix");
            let hasty = Guard::new().with("--timeout 1").run_idle("fix --pre-start");
            assert!(hasty.status == Some(0) && hasty.verdicts().contains(&"guard unknown".into()));
            assert_eq!(first.resume().verdicts(), ["cgroup-leak fixed", "mount-stack fixed"]);
            assert!(Outcome::of(patient).findings().is_empty());
        }
    });
}

#[test]
fn guards_started_together_unmount_each_mount_once() {
    sandbox(|node| {
        node.double_token(1);
        let healthy = Table::read();
        (0..6).for_each(|_| bind(TOKEN, ACCOUNT));
        (0..30).for_each(|number| {
            drop(node.leak_tree(&node.container(number), &format!("/run/{number}")))
        });
        let faults = Table::read().len() - healthy.len();
        let fixes = [(); 6].map(|()| Guard::new().spawn("fix")).map(Outcome::of);
        assert_eq!(
            fixes.iter().map(|outcome| outcome.mount_ids("done").len()).sum::<usize>(),
            faults
        );
        assert!(fixes.iter().all(|outcome| outcome.actions("failed").is_empty()));
        assert_eq!(Table::read(), healthy);
    });
}

/// Runs `guard` while volumes come and go, in a table of many pages.
fn repair_amid_churn(node: &Node, guard: impl Fn() -> Guard) {
    const VOLUMES: usize = 200;
    let volume = |number| format!("/var/volumes/{number}");
    let points = || Table::read().iter().map(|mount| mount.point.clone()).collect::<BTreeSet<_>>();
    rbind("/sys/fs/cgroup", "/var/rkt/sys/fs/cgroup");
    (0..VOLUMES).for_each(|number| tmpfs(&volume(number)));
    node.double_token(1);
    let healthy = (points(), Table::read().len());

    for _ in 0..3 {
        node.leak_tree(&node.container(1), "/run/rootfs");
        node.leak_nested(&node.container(2));
        (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
        let is_over = AtomicBool::new(false);
        let fix = thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..VOLUMES).cycle().take_while(|_| !is_over.load(Ordering::Relaxed))
                {
                    assert!(detach(&volume(number)), "volume {number} was unmounted");
                    tmpfs(&volume(number));
                }
            });
            let fix = guard().run("fix");
            is_over.store(true, Ordering::Relaxed);
            fix
        });
        assert_eq!(fix.status, Some(0));
        guard().run("fix");
        assert_eq!((points(), Table::read().len()), healthy);
    }
}

#[test]
fn mounts_that_come_and_go_meanwhile_are_not_harmed() {
    sandbox(|node| repair_amid_churn(node, Guard::new));
}

#[test]
fn nor_on_a_kernel_whose_table_can_skip_lines() {
    sandbox_with(&[Strace::NEED], |node| {
        repair_amid_churn(node, || Strace::injecting(&Guard::new(), "statx", "error=ENOSYS"));
    });
}

#[test]
fn only_root_can_hold_the_lock_and_a_guard_without_it_only_looks() {
    sandbox(|node| {
        Guard::new().run("fix");
        let lock = fs::File::open("/run/kubelet-guard/lock").unwrap();
        assert_eq!(lock.metadata().unwrap().mode() & 0o777, 0o600);
        lock.lock().unwrap();
        leak(node);
        let fix = Guard::new().with("--timeout 4").run_idle("fix");
        assert!(fix.says("another repair is still running") && fix.says(LEAK));
    });
}

#[test]
fn a_mount_is_confirmed_even_where_the_table_is_not_read_again() {
    sandbox_with(&[Strace::NEED], |node| {
        // One has the leak's device, and the other most likely its id.
        let meddlers: [&dyn Fn(); 2] = [&|| bind(&node.hierarchies[0], LEAK), &|| {
            unmount(LEAK);
            tmpfs(LEAK);
        }];
        for meddle in meddlers {
            for statx in ["", "-e inject=statx:error=ENOSYS"] {
                node.reboot();
                leak(node);
                let blind = format!("-e trace=write,ppoll,statx -e inject=ppoll:retval=0 {statx}");
                let guard = Strace::pause_with(&Guard::new(), "write", 1, &blind);
                meddle();
                let table = Table::read();
                let fix = guard.resume();
                assert!(fix.says("unmounting /run/x/leak") && fix.actions("done").is_empty());
                assert_eq!(Table::read(), table);
            }
        }
    });
}
