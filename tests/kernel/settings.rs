//! Modes, and where settings come from.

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
            assert_eq!((fix.status, &fix.report), (Some(0), &check.report));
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
fn an_invalid_settings_file_is_reported_and_means_report_mode() {
    sandbox(|node| {
        let guard = break_node(node);
        for line in ["KUBELET_GUARD_KEEP=run/m", "KUBELET_GUARD_KEPE=/run", "MODE=off", "\"oops"] {
            write(DEFAULT, &format!("# Settings\n{line}\n"));
            let fix = guard.run_idle("fix --pre-start --mode repair");
            assert_eq!(fix.status, Some(0));
            assert!(fix.verdicts().contains(&"guard unknown".into()));
            assert!(fix.says(&format!("{DEFAULT}, line 2")) && exists(&node.directory(STRAY)));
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
                Strace::log().iter().filter(|it| it.contains("\"--version\"")).count(),
                runs
            );
        }
    });
}
