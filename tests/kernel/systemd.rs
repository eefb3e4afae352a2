//! What the guard takes from the running systemd, which a stand-in plays.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

const KUBELET: &str = "/usr/bin/kubelet";

fn cgroup_root(guard: Guard) -> Value {
    guard.kubelet("").run("check").report["kubelet"]["cgroup_root"].clone()
}

#[test]
fn what_is_loaded_wins_over_the_files_and_keeps_its_quoting() {
    sandbox(|_| {
        let unit = "[Service]\nExecStart=/usr/bin/kubelet --cgroup-root=/edited\n";
        write("/etc/systemd/system/kubelet.service", unit);
        assert_eq!(cgroup_root(Guard::new()), "/edited");
        let words = [KUBELET, "--cgroup-root=/a b/%p/${A}"];
        let old = json!({"ExecStart": exec_start(&words), "ControlPID": ["u", 0]});
        run_systemd(old.clone());
        assert_eq!(cgroup_root(Guard::new()), "/a b/kubelet/");

        let mut new = old;
        new["ExecStartEx"] = json!(["a(sasas)", [[KUBELET, words, ["no-env-expand"]]]]);
        run_systemd(new);
        assert_eq!(cgroup_root(Guard::new()), "/a b/%p/${A}");
    });
}

#[test]
fn variables_come_from_the_manager_the_unit_and_its_files_or_are_the_hooks_own() {
    sandbox(|_| {
        write(
            "/etc/flags",
            "C=file\n# Until systemd 254 this swallows the next line: \\\nC=late\n",
        );
        let mut properties = json!({
            "ExecStart": exec_start(&[KUBELET, "--cgroup-root=/${A}/${B}/${C}/${D}${E}"]),
            "ControlPID": ["u", 0],
            "Manager.Version": ["s", "252.38-1"],
            "Manager.Environment": ["as", ["A=manager", "B=manager"]],
            "Environment": ["as", ["B=unit", "C=unit", "D=1", "E=2"]],
            "EnvironmentFiles": ["a(sb)", [["/etc/missing", 1], ["/etc/fla?s", 0]]],
            "UnsetEnvironment": ["as", ["D", "E=2", "B=other"]],
        });
        let guard = Guard::new().env("A", "own");
        run_systemd(properties.clone());
        assert_eq!(cgroup_root(guard.clone()), "/manager/unit/file/");
        properties["ControlPID"] = json!(["u", ASKER]);
        run_systemd(properties);
        assert_eq!(cgroup_root(guard), "/own///");
    });
}

/// Runs `fix` on a stack, and returns its questions to systemd and its reads of the table up to
/// the repair.
fn steps_before_the_repair(node: &Node, options: &str) -> (Vec<&'static str>, Outcome) {
    node.double_token(6);
    let guard = Guard::new().kubelet("").with("--unit kubelet").with(options);
    let fix = Strace::around(&guard, "-e trace=%file,connect").run("fix");
    assert_eq!(Table::read().depth(ACCOUNT), 1);
    let step = |line: &String| {
        let steps = [("sun_path=\"/run/systemd/private", "ask"), ("/mountinfo", "read")];
        steps.into_iter().find(|(path, _)| line.contains(path)).map(|(_, step)| step)
    };
    let log = Strace::log();
    (log.iter().take_while(|line| !line.contains("umount2(")).filter_map(step).collect(), fix)
}

fn unit_with_a_cgroup_root() -> Value {
    json!({"ExecStart": exec_start(&[KUBELET, "--cgroup-root=/loaded"]), "ControlPID": ["u", 0]})
}

#[test]
fn the_table_is_read_once_while_a_busy_systemd_is_awaited() {
    sandbox_with(&[Strace::NEED], |node| {
        run_busy_systemd(unit_with_a_cgroup_root(), 1, || ());
        let (steps, fix) = steps_before_the_repair(node, "");
        // Outside the hook, an answer leads to a second question, about the rest of the start.
        assert_eq!(steps, ["ask", "read", "ask", "ask"]);
        assert_eq!(fix.report["kubelet"]["cgroup_root"], "/loaded");
    });
}

#[test]
fn a_table_that_changes_during_a_long_wait_is_read_again() {
    sandbox_with(&[Strace::NEED], |node| {
        run_busy_systemd(unit_with_a_cgroup_root(), 1, || {
            tmpfs("/run/late");
            thread::sleep(Duration::from_secs(2));
        });
        assert_eq!(steps_before_the_repair(node, "").0, ["ask", "read", "ask", "ask", "read"]);
    });
}

#[test]
fn a_systemd_that_never_answers_leaves_the_units_files_and_the_repair() {
    sandbox_with(&[Strace::NEED], |node| {
        let unit = "[Service]\nExecStart=/usr/bin/kubelet --cgroup-root=/file\n";
        write("/etc/systemd/system/kubelet.service", unit);
        run_busy_systemd(unit_with_a_cgroup_root(), usize::MAX, || ());
        let (steps, fix) = steps_before_the_repair(node, "--timeout 10");
        assert_eq!(steps, ["ask", "read", "ask"]);
        assert_eq!(fix.report["kubelet"]["cgroup_root"], "/file");
    });
}

#[test]
fn a_systemd_that_answers_only_after_the_repair_gives_the_units_state() {
    sandbox(|node| {
        write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n");
        node.double_token(6);
        let unit = json!({"ExecStart": exec_start(&[KUBELET]), "ControlPID": ["u", 0]});
        run_busy_systemd(unit, 2, || ());
        let guard = Guard::new().only("mount-stack,kubelet-unit").kubelet("");
        let fix = guard.with("--unit kubelet --timeout 10").run("fix");
        assert_eq!(fix.verdicts(), ["mount-stack fixed"]);
    });
}

#[test]
fn the_hook_gives_up_within_a_short_start_timeout() {
    sandbox(|node| {
        node.double_token(5);
        write("/run/kubelet-guard/lock", "");
        let another_repair = File::open("/run/kubelet-guard/lock").unwrap();
        another_repair.lock().unwrap();
        run_systemd(
            json!({"ExecStart": exec_start(&[KUBELET]), "ControlPID": ["u", ASKER], "TimeoutStartUSec": ["t", 900_000]}),
        );
        let hook = Guard::new().with("--log debug").run_idle("fix --pre-start --unit kubelet");
        assert!(hook.status == Some(0) && hook.stderr.contains("this run may take 0 s"));
    });
}

#[test]
fn the_hook_asks_for_the_version_only_once_the_kubelet_has_failed() {
    sandbox(|_| {
        // It prints no version, so asking it gives `unknown`.
        write_program(KUBELET, fs::read("/usr/bin/sleep").unwrap());
        let guard = Guard::new().only("cgroup-version").version("").with("--unit kubelet");
        for (control_pid, restarts, verb, verdict) in [
            (json!(ASKER), json!(["u", 0]), "fix --pre-start", ""),
            (json!(ASKER), json!(["u", 1]), "fix --pre-start", "unknown"),
            (json!(ASKER), json!(null), "fix --pre-start", "unknown"),
            (json!(ASKER), json!(["u", 0]), "fix --pre-start --fail-on error", "unknown"),
            (json!(ASKER), json!(["u", 0]), "check", "unknown"),
            (json!(0), json!(["u", 0]), "fix --pre-start", "unknown"),
        ] {
            run_systemd(
                json!({"ExecStart": exec_start(&[KUBELET]), "ControlPID": ["u", control_pid], "NRestarts": restarts}),
            );
            let outcome = guard.run(verb);
            assert_eq!(outcome.verdicts().concat().trim_start_matches("cgroup-version "), verdict);
            assert_eq!(outcome.says("printed no Kubernetes version"), verdict == "unknown");
        }
    });
}

#[test]
fn the_runtime_in_the_report_is_docker_while_the_kubelet_has_dockershim() {
    sandbox(|_| {
        for (version, socket, origin) in [
            ("1.23", "/var/run/docker.sock", "the settings of its dockershim"),
            ("1.27", "/run/containerd/containerd.sock", "the kubelet's defaults"),
        ] {
            let report = Guard::new().version(version).kubelet("kubelet").run("check").report;
            assert_eq!(report["kubelet"]["runtime_endpoint"], socket);
            assert_eq!(report["kubelet"]["origins"]["runtime_endpoint"], origin);
        }
    });
}

#[test]
fn a_docker_on_the_network_is_not_taken_for_containerd() {
    sandbox(|_| {
        let guard = Guard::new().version("1.23").only("runtime,cgroup-driver");
        let run = guard.kubelet("kubelet --docker-endpoint=tcp://127.0.0.1:2375").run("check");
        assert_eq!(run.report["kubelet"]["runtime_endpoint"], json!(null));
        assert_eq!(run.verdicts(), ["cgroup-driver unknown"]);
    });
}

#[test]
fn a_docker_that_waits_for_its_first_connection_gets_none() {
    sandbox(|_| {
        let docker = UnixListener::bind("/run/docker.sock").unwrap();
        docker.set_nonblocking(true).unwrap();
        let guard =
            Guard::new().version("1.23").kubelet("kubelet --docker-endpoint=/run/docker.sock");
        for (state, is_asked) in [("listening", false), ("running", true)] {
            run_systemd(json!({"SubState": ["s", state]}));
            guard.run("check");
            assert_eq!(docker.accept().is_ok(), is_asked);
        }
    });
}

#[test]
fn a_node_without_transient_units_is_spared_systemctl() {
    sandbox_with(&[Strace::NEED], |_| {
        let properties = json!({"ExecStart": exec_start(&[KUBELET]), "ControlPID": ["u", 0], "Manager.Version": ["s", "252"]});
        run_systemd(properties);
        let guard = Guard::new().only("scope-leak,scope-names").kubelet("");
        assert!(Strace::around(&guard, "-e trace=%file").run("check").findings().is_empty());
        assert!(!Strace::log().iter().any(|line| line.contains("systemctl")));
    });
}

#[test]
fn only_the_hook_of_a_unit_that_reads_it_hands_on_its_path() {
    sandbox(|_| {
        let file = "/run/kubelet-guard/kubelet.env";
        for (control_pid, read, is_written) in
            [(json!(0), file, false), (json!(ASKER), "/other", false), (json!(ASKER), file, true)]
        {
            run_systemd(
                json!({"ExecStart": exec_start(&[KUBELET]), "ControlPID": ["u", control_pid], "EnvironmentFiles": ["a(sb)", [[read, 1]]]}),
            );
            Guard::new().run("fix --pre-start --unit kubelet");
            assert_eq!(exists(file), is_written);
        }
    });
}
