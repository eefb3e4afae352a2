//! A trial keeps clear of the running kubelet's eviction thresholds. Bash stands in for both kubelets,
//! and a file for /proc/meminfo.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

const KUBELET: &str = "/usr/bin/kubelet";
const NEEDS: &[Need] = &[Need::Program("bash")];
const PASSES: &str = "echo Starting Kubelet Plugin Manager";
const NO_MEMORY: &str = "too little free memory";

/// The node has 16 GiB, and by the kernel's own estimate nearly all of it is available.
fn set_available(mib: u32) {
    let text = format!(
        "MemTotal: 16777216 kB\nMemFree: {:9} kB\nMemAvailable: 16000000 kB\nInactive(file): 0 kB\n",
        mib << 10
    );
    File::options()
        .write(true)
        .open("/etc/meminfo")
        .unwrap()
        .write_all_at(text.as_bytes(), 0)
        .unwrap();
}

fn guard_that_tries(script: &str) -> Guard {
    write_program(KUBELET, fs::read("/usr/bin/bash").unwrap());
    write("/etc/script", script);
    ["/etc/resolv.conf", "/etc/meminfo"].iter().for_each(|file| write(file, ""));
    bind("/etc/meminfo", "/proc/meminfo");
    let command = format!("{KUBELET} /etc/script --cloud-config=/etc/script");
    Guard::new().only("kubelet-settings").version("").kubelet(&command)
}

fn configure(line: &str) {
    let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    write("/etc/running.yaml", &format!("{head}\n{line}\n"));
}

fn run_kubelet(configuration: &str) -> Process {
    configure(configuration);
    // A process's start is known to a hundredth of a second.
    sleep(Duration::from_millis(30));
    let mut command = Command::new(KUBELET);
    command.args(["--norc", "-c", "read", "--config=/etc/running.yaml"]).stdin(Stdio::piped());
    Process::of(command.spawn().unwrap())
}

fn is_tried(guard: &Guard) -> bool {
    guard.run("check").findings().is_empty()
}

#[test]
fn there_is_no_trial_near_a_threshold_of_the_running_kubelet() {
    sandbox_with(NEEDS, |_| {
        let guard = guard_that_tries(PASSES);
        set_available(1000);
        assert!(is_tried(&guard));
        for (configuration, cause) in [
            ("evictionHard: {memory.available: 950Mi}", NO_MEMORY),
            ("evictionSoft: {memory.available: 5.8%}", NO_MEMORY),
            ("evictionHard: {pid.available: 99.999%}", "too few free process ids"),
        ] {
            let _kubelet = run_kubelet(configuration);
            let check = guard.run("check");
            assert!(
                check.verdicts() == ["kubelet-settings info"] && check.says(cause),
                "{configuration}"
            );
        }
    });
}

#[test]
fn a_threshold_that_may_have_been_edited_away_is_taken_to_be_generous() {
    sandbox_with(NEEDS, |_| {
        let guard = guard_that_tries(PASSES);
        set_available(1000);
        let _kubelet = run_kubelet("evictionHard: {memory.available: 200Mi}");
        assert!(is_tried(&guard));
        configure("");
        assert!(guard.run("check").says(NO_MEMORY));
        set_available(3000);
        assert!(is_tried(&guard));
    });
}

#[test]
fn a_trial_ends_when_its_room_shrinks() {
    sandbox_with(NEEDS, |_| {
        let guard = guard_that_tries("while :; do :; done");
        set_available(1000);
        let check = guard.spawn("check");
        let is_a_trial = |process: fs::DirEntry| {
            fs::read(process.path().join("comm")).is_ok_and(|name| name == b"settings-trial\n")
        };
        let a_trial_runs = || fs::read_dir("/proc").unwrap().flatten().any(is_a_trial);
        eventually("the trial", a_trial_runs);
        set_available(150);
        assert!(Outcome::of(check).says("ended when free memory ran short"));
        assert!(!a_trial_runs());
    });
}
