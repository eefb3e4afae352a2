//! Modes, and where settings come from.

use serde_json::json;

use crate::harness::*;

const DEFAULT: &str = "/etc/default/kubelet-guard";
const SYSCONFIG: &str = "/etc/sysconfig/kubelet-guard";
const STRAY: &str = "/kubepods.slice/kubepods";

/// Gives the node one fault of each kind, and returns a guard that sees them.
fn break_node(node: &Node) -> Guard {
    bind(&node.directory(&node.container(1)), "/run/m");
    node.double_token(5);
    node.create_cgroup(STRAY);
    Guard::new().kubelet("kubelet --cgroup-driver=systemd")
}

#[test]
fn report_mode_changes_nothing_and_never_fails() {
    sandbox(|node| {
        let guard = break_node(node);
        let check = guard.run_idle("check");
        assert_eq!(check.status, Some(1));
        assert_eq!(guard.run_idle("fix --dry-run").report, check.report);
        for verb in ["fix", "fix --pre-start", "fix --fail-on warning"] {
            let fix = guard.clone().with("--mode report").run_idle(verb);
            assert_eq!((fix.status, fix.steps("planned")), (Some(0), check.steps("planned")));
            assert_eq!(fix.findings(), check.findings());
        }
        assert_eq!(guard.run_idle("fix --periodic --mode report").status, Some(0));
        assert!(exists(&node.directory(STRAY)) && !exists("/run/kubelet-guard"));
    });
}

#[test]
fn off_mode_does_nothing() {
    sandbox(|node| {
        let guard = break_node(node).output("");
        write(DEFAULT, "KUBELET_GUARD_MODE=off\n");
        for verb in ["fix --pre-start", "fix --periodic"] {
            let fix = guard.run_idle(verb);
            assert_eq!((fix.status, &*fix.stdout, &*fix.stderr), (Some(0), "", ""));
        }
        assert_eq!(guard.run_idle("fix").status, Some(0));
        assert!(exists(&node.directory(STRAY)) && !exists("/run/kubelet-guard"));
    });
}

#[test]
fn an_invalid_setting_that_may_limit_repairs_stops_them_and_harm_still_holds() {
    sandbox(|node| {
        let guard = break_node(node);
        for line in ["KUBELET_GUARD_KEEP=run/m", "KUBELET_GUARD_KEPE=/run", "MODE=off", "\"oops"] {
            write(DEFAULT, &format!("# Settings\n{line}\n"));
            let fix = guard.run_idle("fix --pre-start --mode repair");
            assert_eq!(fix.status, Some(1));
            assert!(fix.verdicts().contains(&"guard unknown".into()));
            assert!(fix.says(&format!("{DEFAULT}, line 2")) && exists(&node.directory(STRAY)));
        }
        for way_out in ["KUBELET_GUARD_MODE=report", "KUBELET_GUARD_FAIL_ON=never"] {
            write(DEFAULT, &format!("{way_out}\nKUBELET_GUARD_SKIP=mount-stak\n"));
            assert_eq!(guard.run_idle("fix --pre-start").status, Some(0));
        }
    });
}

#[test]
fn any_other_invalid_setting_costs_only_itself() {
    sandbox(|node| {
        for name in ["LOG", "OUTPUT", "TIMEOUT", "FAIL_ON", "INTERVAL", "LISTEN", "UNMOUNT_COPIES"]
        {
            node.reboot();
            let guard = break_node(node);
            write(DEFAULT, &format!("KUBELET_GUARD_{name}=verbose\n"));
            let fix = guard.run("fix --pre-start");
            assert!(fix.status == Some(0) && fix.says(&format!("line 1: KUBELET_GUARD_{name}")));
            assert!(!exists(&node.directory(STRAY)), "{name}");
        }
    });
}

#[test]
fn only_a_whole_look_at_the_node_replaces_its_metrics() {
    sandbox(|_| {
        write(DEFAULT, "KUBELET_GUARD_METRICS_FILE=/var/guard.prom\n");
        write("/var/table", &std::fs::read_to_string("/proc/self/mountinfo").unwrap());
        let replaces = |guard: Guard, verb| {
            write("/var/guard.prom", "");
            guard.run(verb);
            std::fs::metadata("/var/guard.prom").unwrap().len() > 0
        };
        run_systemd(
            json!({"ExecStart": exec_start(&["/usr/bin/kubelet"]), "ControlPID": ["u", 0]}),
        );
        for verb in
            ["check", "fix", "fix --periodic", "check --only swap --metrics-file /var/guard.prom"]
        {
            assert!(replaces(Guard::bare(), verb), "{verb}");
        }
        for option in
            ["--only swap", "--skip swap", "--kubelet-version 1.35", "--unit k3s", "-- kubelet"]
        {
            assert!(!replaces(Guard::bare().with(option), "check"), "{option}");
        }
        assert!(!replaces(Guard::bare().env("KUBELET_GUARD_ONLY", "swap"), "check"));
        let saved = Guard::bare().env("KUBELET_GUARD_METRICS_FILE", "/var/guard.prom");
        assert!(!replaces(saved, "check --mountinfo /var/table"));
    });
}

#[test]
fn check_tells_of_the_hook_and_promises_a_restart_only_if_that_repairs() {
    sandbox(|node| {
        let _kubelet = node.start_kubelet();
        bind(&node.directory(&node.container(1)), "/run/m");
        let hook = exec_start(&[GUARD, "fix", "--pre-start"]);
        for (pre_start, mode, words) in [
            (&hook, "repair", "the hook is loaded, in mode repair"),
            (&hook, "report", "the hook is loaded, in mode report"),
            (&exec_start(&["/bin/true"]), "repair", "the hook is not loaded"),
        ] {
            run_systemd(
                json!({"ExecStart": exec_start(&["/usr/bin/kubelet"]), "ControlPID": ["u", 0], "ExecStartPre": pre_start}),
            );
            write(DEFAULT, &format!("KUBELET_GUARD_MODE={mode}\n"));
            let check = Guard::new().kubelet("").output("").run_idle("check");
            assert!(check.says(words) && check.says("unmount /run/m"));
            assert_eq!(check.says("Restarting the kubelet clears"), words.ends_with("repair"));
        }
    });
}

#[test]
fn flags_beat_the_environment_which_beats_the_files() {
    sandbox(|_| {
        let version = |guard: &Guard| guard.run("check").report["kubelet"]["version"].clone();
        let guard = Guard::new().version("");
        write(DEFAULT, "KUBELET_GUARD_KUBELET_VERSION=1.21.1\n");
        assert_eq!(version(&guard), "1.21.1");
        write(SYSCONFIG, "KUBELET_GUARD_KUBELET_VERSION=\"1.22.2\"\n");
        assert_eq!(version(&guard), "1.22.2");
        for (file, value) in [("2.conf", "1.22.4"), ("1.conf", "1.22.3"), ("3.conf~", "1.22.5")] {
            let line = format!("KUBELET_GUARD_KUBELET_VERSION={value}\n");
            write(&format!("/etc/kubelet-guard.d/{file}"), &line);
        }
        assert_eq!(version(&guard), "1.22.4");
        let guard = guard.env("KUBELET_GUARD_KUBELET_VERSION", "1.23.3");
        assert_eq!(version(&guard), "1.23.3");
        assert_eq!(version(&guard.version("1.24.4")), "1.24.4");
    });
}

#[test]
fn paths_to_keep_add_up_from_every_source() {
    sandbox(|node| {
        let points =
            ["/run/a", "/run/b", "/run/c", "/run/d", "/run/e", "/run/f", "/run/g", "/run/h"];
        points.iter().for_each(|point| bind(&node.directory(&node.container(1)), point));
        write(DEFAULT, "KUBELET_GUARD_KEEP=\"/run/a /run/b\"\nKUBELET_GUARD_KEEP='/run/g'\n");
        write("/etc/sysconfig/kubelet-guard", "KUBELET_GUARD_KEEP=/run/e\n");
        Guard::new()
            .env("KUBELET_GUARD_KEEP", "/run/f")
            .with("--keep /run/c --keep /run/d")
            .repair();
        assert_eq!(points.map(|point| Table::read().depth(point)), [1, 1, 1, 1, 1, 1, 1, 0]);
    });
}

#[test]
fn anyone_can_check_a_node_whose_metrics_are_roots() {
    sandbox(|_| {
        write(DEFAULT, "KUBELET_GUARD_METRICS_FILE=/var/guard.prom\n");
        let guard = Guard::new().unprivileged();
        assert_eq!(guard.run("check").status, Some(0));
        assert_eq!(guard.run("check --metrics-file /var/guard.prom").status, Some(2));
    });
}

#[test]
fn the_kubelet_is_run_for_its_version_only_when_that_decides() {
    sandbox_with(&[Strace::NEED], |_| {
        write_program("/usr/bin/kubelet", std::fs::read("/usr/bin/sleep").unwrap());
        for (kubelet, runs) in [("kubelet --config=/missing", 0), ("kubelet", 1)] {
            let guard = Guard::new().version("").only("cgroup-version").kubelet(kubelet);
            Strace::around(&guard, "-e trace=execve").run("fix");
            assert_eq!(
                Strace::log().iter().filter(|line| line.contains("\"--version\"")).count(),
                runs
            );
        }
    });
}
