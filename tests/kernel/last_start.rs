//! Whether the kubelet is up, and how its last start has ended.

use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::harness::*;
use crate::trials::{NEEDS, PASSES, in_a_unit, install};

const EXIT: &str = "kubelet.service: main process exited, code=exited, status=255/n/a";
const RESTART: &str = "kubelet.service holdoff time over, scheduling restart.\nStarted kubelet.";

fn microseconds_since_boot() -> i64 {
    clock_gettime(ClockId::Monotonic).tv_sec * 1_000_000
}

/// As systemd 219, which counts no restarts, has it just after a start.
fn check_with(journal: &str) -> Outcome {
    check_after_restarts(None, journal)
}

fn check_after_restarts(count: Option<u32>, journal: &str) -> Outcome {
    write("/etc/journal", journal);
    write_program("/usr/bin/journalctl", "#!/usr/bin/bash\necho \"$(</etc/journal)\"");
    let mut unit = json!({
        "SubState": ["s", "running"], "MainPID": ["u", 1],
        "ActiveEnterTimestampMonotonic": ["t", microseconds_since_boot()],
    });
    if let Some(count) = count {
        unit["NRestarts"] = json!(["u", count]);
    }
    in_a_unit(install(PASSES), unit).only("kubelet-unit").run("check")
}

#[test]
fn the_quote_is_of_the_last_start_even_if_it_is_stored_after_the_exit() {
    sandbox_with(NEEDS, |_| {
        let fatal = |words| format!("F0102 15:04:05.000000 7 server.go:1] {words}");
        let (old, new) = (
            fatal("unknown flag: --old"),
            fatal("open /proc/sys/net/a: no such file or directory"),
        );
        let check = check_with(&format!(
            "Started kubelet.\n{EXIT}\n{old}\n{RESTART}\n{EXIT}\n{new}\n{RESTART}"
        ));
        assert_eq!(check.findings()[0]["quote"], "open /proc/sys/net/a: no such file or directory");
        assert!(!check.says("refused"));
    });
}

#[test]
fn a_kubelet_that_exits_after_its_unit_was_read_is_not_ok() {
    sandbox_with(NEEDS, |_| {
        assert_eq!(check_with(&format!("Started kubelet.\n{EXIT}")).causes(), ["start-failed"]);
        assert_eq!(check_with("Started kubelet.").status, Some(0));
    });
}

#[test]
fn a_start_by_hand_ends_a_crash_loop_although_systemd_keeps_its_count() {
    sandbox_with(NEEDS, |_| {
        let check =
            |next: &str| check_after_restarts(Some(5), &format!("{RESTART}\n{EXIT}\n{next}"));
        assert_eq!(check(RESTART).causes(), ["start-failed"]);
        assert!(check("Stopped kubelet.\nStarted kubelet.").causes().is_empty());
    });
}

#[test]
fn a_launcher_without_a_kubelet_is_an_error_unless_it_is_meant_to_have_none() {
    sandbox(|_| {
        let check = |command: &[&str]| {
            write_program(command[0], std::fs::read("/usr/bin/sleep").unwrap());
            run_systemd(json!({
                "ExecStart": exec_start(command), "SubState": ["s", "running"], "ControlPID": ["u", 0],
                "MainPID": ["u", 1], "NRestarts": ["u", 0], "ActiveEnterTimestampMonotonic": ["t", 1],
            }));
            Guard::new()
                .kubelet("")
                .only("kubelet-unit")
                .with("--unit k3s --timeout 4")
                .run("check")
        };
        // The launcher can be no older than this machine.
        std::thread::sleep(Duration::from_micros(
            (130_000_000 - microseconds_since_boot()).max(0) as u64
        ));
        assert_eq!(check(&["/usr/bin/k3s", "agent"]).causes(), ["launcher-without-kubelet"]);
        assert_eq!(check(&["/usr/bin/k3s", "server", "--disable-agent"]).status, Some(0));
        assert_eq!(check(&["/usr/bin/k0s", "controller"]).status, Some(0));

        mkdir("/var/lib/kubelet/device-plugins");
        let socket = UnixListener::bind("/var/lib/kubelet/device-plugins/kubelet.sock").unwrap();
        let healthy = check(&["/usr/bin/k3s", "agent"]);
        assert!(healthy.causes().is_empty() && healthy.report["kubelet"]["running"] == true);
        drop(socket);
        assert_eq!(check(&["/usr/bin/rke2", "agent"]).causes(), ["launcher-without-kubelet"]);
    });
}

#[test]
fn a_node_that_has_lost_the_kubelets_directory_is_not_yet_to_join() {
    sandbox_with(NEEDS, |_| {
        install(PASSES);
        let command = [
            "/usr/bin/kubelet",
            "--kubeconfig=/etc/kubelet.conf",
            "--config=/var/lib/kubelet/config.yaml",
        ];
        run_systemd(json!({
            "ExecStart": exec_start(&command), "SubState": ["s", "auto-restart"], "ControlPID": ["u", 0],
        }));
        let check =
            || Guard::new().kubelet("").only("kubelet-unit").with("--unit kubelet").run("check");
        assert_eq!(check().causes(), ["yet-to-join"]);
        write("/etc/kubelet.conf", "");
        assert_eq!(check().causes(), ["start-failed"]);
    });
}

#[test]
fn a_what_if_that_gets_no_answer_fails() {
    sandbox_with(NEEDS, |_| {
        for (script, status) in [(PASSES, 0), ("exit 1", 1)] {
            assert_eq!(
                install(script).with("--kubelet-arg=--v=2").run("check").status,
                Some(status)
            );
            assert_eq!(install(script).run("check").status, Some(0));
        }
    });
}
