//! `exec`: the kubelet must not be able to tell that the guard ran first.

use std::fs;
use std::process::Command;

use crate::harness::*;

const CAT: Need = Need::Program("cat");

/// A kubelet that prints the files it is given, such as its own in /proc.
fn install_kubelet() {
    write_program("/usr/bin/kubelet", fs::read("/usr/bin/cat").unwrap());
}

fn guard(files: &str) -> Guard {
    Guard::new().output("").kubelet(&format!("kubelet {files}"))
}

/// The blocked and the ignored signals in /proc/PID/status, but for the two that libc keeps for
/// its threads and lets no program set.
fn masks(status: &str) -> [u64; 2] {
    ["SigBlk:\t", "SigIgn:\t"].map(|label| {
        let mask = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        u64::from_str_radix(mask, 16).unwrap() & !(0b11 << 31)
    })
}

#[test]
fn it_repairs_and_becomes_the_kubelet_in_a_root_without_a_shell() {
    sandbox_with(&[CAT], |node| {
        install_kubelet();
        assert!(!exists("/bin/sh") && !exists("/usr/bin/sh"));
        bind(&node.directory(&node.container(1)), "/run/m");
        let child = guard("/proc/self/stat /proc/self/mountinfo").spawn("exec");
        let pid = child.id();
        let exec = Outcome::of(child);
        assert!(exec.stdout.starts_with(&format!("{pid} (kubelet) ")));
        assert!(!exec.stdout.contains("/run/m ") && exec.stderr.contains("fixed"));
    });
}

#[test]
fn arguments_and_the_exit_status_pass_through() {
    sandbox_with(&[CAT], |_| {
        install_kubelet();
        let odd = ["--", "", "a b", "--mode=off", "$HOME\n"];
        let child = guard("/proc/self/cmdline").command("exec").args(odd).spawn().unwrap();
        let exec = Outcome::of(child);
        assert_eq!(exec.stdout, format!("kubelet\0/proc/self/cmdline\0{}\0", odd.join("\0")));
        assert_eq!(exec.status, Some(1), "cat fails on those");
    });
}

#[test]
fn the_environment_gains_only_the_link() {
    sandbox_with(&[CAT], |_| {
        install_kubelet();
        let guard = guard("/proc/self/environ").env("EMPTY", "").env("ODD", "a=b\nc");
        let environment = guard.run("exec").stdout;
        let (others, path) = environment.split_once("PATH=").unwrap();
        let (first, rest) = path.split_once(':').unwrap();
        assert_eq!((others, rest), ("EMPTY=\0ODD=a=b\nc\0", "/usr/bin\0"));
        assert_eq!(fs::canonicalize(format!("{first}/systemd-run")).unwrap().to_str(), Some(GUARD));
        assert!(guard.run("exec --mode report").stdout.ends_with("PATH=/usr/bin\0"));
    });
}

#[test]
fn ignored_and_blocked_signals_pass_through() {
    sandbox_with(&[CAT, Need::Program("env")], |_| {
        install_kubelet();
        let mut seen = Vec::new();
        for signals in
            ["--default-signal", "--ignore-signal=PIPE,HUP,CHLD", "--block-signal=USR1,TERM"]
        {
            let mut direct = Command::new("/usr/bin/env");
            direct.args([signals, "/usr/bin/kubelet", "/proc/self/status"]);
            let direct = masks(&String::from_utf8(direct.output().unwrap().stdout).unwrap());
            let guard = guard("/proc/self/status").under(&format!("/usr/bin/env {signals}"));
            assert_eq!(masks(&guard.run("exec").stdout), direct, "{signals}");
            assert!(!seen.contains(&direct));
            seen.push(direct);
        }
    });
}

#[test]
fn the_kubelet_inherits_no_descriptor_of_the_guards() {
    sandbox_with(&[Need::Program("ls")], |node| {
        write_program("/usr/bin/kubelet", fs::read("/usr/bin/ls").unwrap());
        node.double_token(5);
        let open = guard("-l /proc/self/fd/").run("exec").stdout;
        assert!(open.contains("pipe:") && !open.contains("lock") && !open.contains("mountinfo"));
    });
}

#[test]
fn a_command_that_cannot_run_exits_126_or_127() {
    sandbox(|_| {
        write("/var/kubelet", "not executable");
        for (command, status) in
            [("kubelet", 127), ("/no/kubelet", 127), ("/var/kubelet", 126), ("/var", 126)]
        {
            let exec = Guard::new().kubelet(command).run("exec");
            assert!(exec.status == Some(status) && exec.says("cannot run"), "{command}");
        }
    });
}
