//! The system fails the guard, which must do no harm and still let the kubelet start.

use std::fs::{self, File};

use nix::mount::MsFlags;

use crate::harness::*;

const FIXED: [&str; 2] = ["cgroup-leak fixed", "mount-stack fixed"];
const LEFT: [&str; 2] = ["cgroup-leak warning", "mount-stack warning"];

/// Returns the table that a repair restores.
fn break_node(node: &Node) -> Table {
    node.double_token(1);
    let healthy = Table::read();
    (0..4).for_each(|_| bind(TOKEN, ACCOUNT));
    node.leak_tree(&node.container(1), "/var/rootfs");
    healthy
}

#[test]
fn unmounts_that_fail_are_reported_and_left_to_the_next_run() {
    sandbox_with(&[Strace::NEED], |node| {
        for errno in ["EBUSY", "EPERM", "EINVAL", "ENOMEM"] {
            node.reboot();
            let healthy = break_node(node);
            let broken = Table::read().ids();
            let guard = Strace::injecting(&Guard::new(), "umount2", &format!("error={errno}"));
            let fix = guard.run("fix --pre-start");
            assert_eq!(fix.verdicts(), LEFT);
            assert_eq!((fix.status, fix.actions("failed").len()), (Some(0), 2));
            assert_eq!(Table::read().ids(), broken);
            assert_eq!(Guard::new().repair().verdicts(), FIXED);
            assert_eq!(Table::read(), healthy);
        }
    });
}

#[test]
fn a_stack_whose_top_cannot_be_detached_still_gets_new_mounts() {
    sandbox_with(&[Strace::NEED], |node| {
        node.double_token(5);
        Strace::injecting(&Guard::new(), "umount2", "error=EBUSY").run("fix");
        tmpfs(&format!("{TOKEN}/later"));
        write(&format!("{TOKEN}/later/file"), "");
        assert!(exists(&format!("{ACCOUNT}/later/file")));
    });
}

#[test]
fn one_failure_does_not_stop_the_other_repairs() {
    sandbox_with(&[Strace::NEED], |node| {
        break_node(node);
        // Only the leaked tree needs this call, to cut its propagation.
        let fix = Strace::injecting(&Guard::new(), "mount", "error=EINVAL").run("fix");
        assert!(Strace::has_injected());
        assert_eq!(fix.verdicts(), ["cgroup-leak warning", "mount-stack fixed"]);
    });
}

#[test]
fn a_copy_that_cannot_be_made_private_is_not_detached() {
    sandbox_with(&[Strace::NEED], |_| {
        rbind("/sys/fs/cgroup", "/var/rkt/sys/fs/cgroup");
        let guard = Guard::new().with("--unmount-copies");
        let fix = Strace::injecting(&guard, "mount", "error=EPERM").run_idle("fix");
        assert!(fix.reasons("failed").contains("propagation"));
    });
}

#[test]
fn newer_system_calls_may_be_missing() {
    sandbox_with(&[Strace::NEED], |node| {
        let healthy = break_node(node);
        let newer =
            "statx,clone3,getrandom,openat2,faccessat2,renameat2,rseq,close_range,pidfd_open";
        let guard = Strace::injecting(&Guard::new(), newer, "error=ENOSYS");
        assert_eq!(guard.run("fix --pre-start").verdicts(), FIXED);
        assert!(Strace::has_injected() && exists("/run/kubelet-guard/kubelet.env"));
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn an_unreadable_end_of_the_table_unmounts_nothing() {
    sandbox_with(&[Strace::NEED], |node| {
        break_node(node);
        (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
        Strace::around(&Guard::new(), "-y -e trace=read").run("check");
        let log = Strace::log();
        let last = log.iter().rposition(|line| line.contains("/mountinfo>")).unwrap();
        let thread = format!("{} ", log[last].split(' ').next().unwrap());
        // Some pages before the end, and later than any other thread's last read.
        // strace splits a call over two lines if another thread makes one meanwhile.
        let is_a_call = |line: &&String| line.starts_with(&thread) && !line.contains(" resumed>");
        let count = log[..=last].iter().filter(is_a_call).count() - 4;
        let guard = Strace::injecting(&Guard::new(), "read", &format!("error=ENOMEM:when={count}"));
        let fix = guard.run_idle("fix --pre-start");
        assert!(fix.status == Some(0) && fix.says("cannot read /proc/self/mountinfo"));
    });
}

fn repairs_and_starts_the_kubelet(spoil_run: impl Fn()) {
    sandbox(|node| {
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/sleep").unwrap());
        let healthy = break_node(node);
        // The link is missed only under systemd.
        mkdir("/run/systemd/system");
        spoil_run();
        assert!(fs::write("/run/file", "x").is_err());
        let fix = Guard::new().run("fix --pre-start");
        assert_eq!(fix.verdicts(), FIXED);
        assert!(fix.status == Some(0) && fix.stderr.contains("link"));
        assert_eq!(Table::read().ids(), healthy.ids());
        assert!(!exists("/run/kubelet-guard/kubelet.env"), "half a file is left");
        assert_eq!(Guard::new().kubelet("kubelet 0").run("exec").status, Some(0));
    });
}

fn shrink_run(limit: &str) {
    nix::mount::mount(None::<&str>, "/run", None::<&str>, MsFlags::MS_REMOUNT, Some(limit))
        .unwrap();
}

#[test]
fn run_may_be_read_only() {
    repairs_and_starts_the_kubelet(|| make_read_only("/run"));
}

#[test]
fn run_may_be_out_of_space() {
    repairs_and_starts_the_kubelet(|| {
        shrink_run("size=1");
        write("/run/filler", "x");
    });
}

#[test]
fn run_may_be_out_of_inodes() {
    repairs_and_starts_the_kubelet(|| {
        shrink_run("nr_inodes=16");
        assert!((0..16).any(|number| File::create(format!("/run/{number}")).is_err()));
    });
}

#[test]
fn without_proc_nothing_is_known_and_the_kubelet_starts() {
    sandbox(|node| {
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/sleep").unwrap());
        break_node(node);
        let broken = Table::read();
        tmpfs("/proc");
        let guard = Guard::new().only("").kubelet("kubelet 0");
        let (fix, exec) = (guard.run("fix --pre-start"), guard.run("exec"));
        let create = Guard::bare().run("create fleet");
        unmount("/proc");
        assert!(
            fix.verdicts().iter().all(|verdict| verdict.ends_with(" unknown"))
                && fix.says("mountinfo")
        );
        assert_eq!([fix.status, exec.status, create.status], [Some(0), Some(0), Some(1)]);
        assert_eq!(Table::read(), broken);
    });
}

#[test]
fn a_log_that_nobody_reads_does_not_stop_the_repair() {
    sandbox(|node| {
        let healthy = break_node(node);
        let (_, closed) = std::io::pipe().unwrap();
        let mut fix = Guard::new().command("fix --pre-start");
        assert!(fix.stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap().success());
        assert_eq!(Table::read(), healthy);
    });
}
