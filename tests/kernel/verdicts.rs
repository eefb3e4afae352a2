//! Harm stands, what could not be read is not absent, and input has limits: safety rules 9 and 11.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::harness::*;

const STRAY: &str = "/kubepods.slice/kubepods";
const SETTINGS: &str = "/etc/default/kubelet-guard";
const VERDICT: &str = "/run/kubelet-guard/kubelet.service.verdict";

fn guard() -> Guard {
    Guard::new().kubelet("kubelet --cgroup-driver=systemd")
}

/// It has a child, so it cannot be removed.
fn lasting_stray(node: &Node) {
    node.create_cgroup(&format!("{STRAY}/child"));
}

#[test]
fn harm_stands_when_time_runs_out_later() {
    sandbox_with(&[Strace::NEED], |node| {
        lasting_stray(node);
        node.double_token(6);
        let guard = guard().with("--timeout 1 --metrics-file /var/guard.prom");
        let fix = Strace::injecting(&guard, "umount2", "delay_enter=2s").run("fix --pre-start");
        assert_eq!(fix.verdicts(), ["guard unknown", "nested-kubepods error"]);
        assert_eq!(fix.status, Some(1));
        assert!(
            fs::read_to_string("/var/guard.prom").unwrap().contains("\nkubelet_guard_harm 1\n")
        );
    });
}

#[test]
fn the_verdict_file_holds_from_the_moment_that_harm_is_found() {
    sandbox(|node| {
        let guard = guard().with(&format!("--verdict-file {VERDICT}")).env("INVOCATION_ID", "f00d");
        let verdict = || fs::read_to_string(VERDICT).unwrap();
        guard.run("fix --pre-start");
        assert_eq!(verdict(), "startf00d\n");

        lasting_stray(node);
        node.double_token(6);
        let kill = |call| if call == Call::ChangeMounts { Next::Kill } else { Next::Continue };
        assert_eq!(trace(&guard, "fix --pre-start", kill).status, None);
        assert_eq!(verdict(), "holdf00d\n");

        for way_out in ["--mode report", "--mode off", "--fail-on never"] {
            write(VERDICT, "holdf00d\n");
            guard.clone().with(way_out).run("fix --pre-start");
            assert_eq!(verdict(), "startf00d\n");
        }
    });
}

#[test]
fn the_verdict_is_written_before_other_namespaces_are_read_or_the_lock_is_awaited() {
    sandbox_with(&[Strace::NEED], |node| {
        lasting_stray(node);
        node.double_token(6);
        let _container = Namespace::slave();
        let guard = guard().with(&format!("--verdict-file {VERDICT}"));
        Strace::around(&guard, "-e trace=open,openat,rename").run("fix --pre-start");
        let position = |words| Strace::log().iter().position(|call| call.contains(words)).unwrap();
        assert!(position(".verdict\")") < position("/ns/mnt"));

        fs::remove_file(VERDICT).unwrap();
        let _lock = hold_the_lock();
        let _hook = Process::of(guard.with("--timeout 0").spawn("fix --pre-start"));
        eventually("the verdict", || {
            fs::read_to_string(VERDICT).is_ok_and(|text| text == "hold\n")
        });
    });
}

#[test]
fn a_hook_that_waits_ends_when_the_harm_does() {
    sandbox(|node| {
        lasting_stray(node);
        let mut hook =
            guard().with(&format!("--wait --verdict-file {VERDICT}")).spawn("fix --pre-start");
        let command_line = format!("/proc/{}/cmdline", hook.id());
        eventually("a second look", || fs::read_to_string(&command_line).unwrap().contains("held"));
        assert!(hook.try_wait().unwrap().is_none());
        node.directories(&format!("{STRAY}/child"))
            .iter()
            .for_each(|child| fs::remove_dir(child).unwrap());
        assert_eq!(Outcome::of(hook).status, Some(0));
        assert_eq!(fs::read_to_string(VERDICT).unwrap(), "start\n");
        assert!(!exists(&node.directory(STRAY)));
    });
}

#[test]
fn endless_input_is_refused() {
    sandbox(|_| {
        for (verb, start, limit) in
            [("explain -", "", "128 MiB"), ("check --snapshot -", "{", "1 GiB")]
        {
            let mut guard = Guard::bare().command(verb).stdin(Stdio::piped()).spawn().unwrap();
            let mut input = guard.stdin.take().unwrap();
            input.write_all(start.as_bytes()).unwrap();
            let blanks = vec![b' '; 1 << 20];
            while input.write_all(&blanks).is_ok() {}
            let outcome = Outcome::of(guard);
            assert!(outcome.status == Some(2) && outcome.says(limit));
        }
    });
}

#[test]
fn cgroups_that_cannot_be_listed_may_hide_a_stray() {
    sandbox_with(&[Strace::NEED], |node| {
        node.create_cgroup("/kubepods.slice/other.slice/kubepods");
        let [one, other] = node.directories("/kubepods.slice");
        let options = format!("-P {one} -P {other} -e inject=getdents64:error=EIO");
        let check = Strace::around(&guard(), &options).run("check");
        assert!(Strace::has_injected());
        assert_eq!(check.verdicts(), ["nested-kubepods unknown"]);
    });
}

#[test]
fn a_process_that_cannot_be_read_may_be_a_kubelet() {
    sandbox_with(&[Strace::NEED], |node| {
        let kubelet = node.start_kubelet();
        bind(&node.directory(&node.container(1)), "/run/m");
        let options = format!("-P /proc/{}/stat -e inject=open,openat:error=EIO", kubelet.id());
        let fix = Strace::around(&Guard::new(), &options).run_idle("fix");
        assert!(Strace::has_injected() && fix.says("may have picked it"));
    });
}

#[test]
fn settings_that_block_or_never_end_free_no_harmful_start() {
    sandbox(|node| {
        lasting_stray(node);
        let assert_refused = |cause| {
            let fix = guard().run("fix --pre-start");
            assert_eq!(fix.status, Some(1));
            assert!(fix.says(SETTINGS) && fix.says(cause));
            fs::remove_file(SETTINGS).unwrap();
        };
        write(SETTINGS, &"#\n".repeat(1 << 20));
        assert_refused("1 MiB");
        mkfifo(SETTINGS, Mode::S_IRWXU).unwrap();
        assert_refused("pipe");
    });
}

#[test]
fn settings_on_a_filesystem_that_hangs_hold_no_healthy_node() {
    sandbox_with(&[Need::Fuse], |_| {
        mkdir("/etc/default");
        let _daemon = fuse("/etc/default");
        let fix = guard().run("fix --pre-start");
        assert_eq!((fix.status, fix.verdicts()), (Some(0), vec!["guard unknown".into()]));
    });
}

#[test]
fn the_debug_log_says_what_was_read_and_why_a_mount_stays() {
    sandbox(|node| {
        node.mount_hierarchies("/var/copies");
        write(SETTINGS, "KUBELET_GUARD_LOG=debug\n");
        let check = Guard::new().kubelet("kubelet --token=hunter2").run("check");
        for words in
            ["mounts from /proc/self/mountinfo", "the guard's arguments", "because it is no leak"]
        {
            assert!(check.stderr.contains(words), "{words}");
        }
        assert!(!check.says("hunter2"));
    });
}
