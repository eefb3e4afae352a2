//! A path from a setting, a flag or a unit may lie on a mount that hangs: safety rule 6.

use std::os::unix::fs::symlink;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

const STRAY: &str = "/kubepods.slice/kubepods";
const POD_SLICE: &str = "/kubepods.slice/kubepods-poda.slice";

/// A process that touches the mount can never end, and would hang the test.
fn ended(mut guard: Child, case: &str) -> Outcome {
    let started = Instant::now();
    while guard.try_wait().unwrap().is_none() {
        assert!(started.elapsed() < Duration::from_secs(50), "the guard hangs on {case}");
        sleep(Duration::from_millis(20));
    }
    Outcome::of(guard)
}

/// Runs every check that `verb` has, beside a stray that kills the pods and a stack.
fn assert_repairs_all_the_same(node: &Node, verb: &str, guard: Guard, case: &str) {
    let _pod = node.run_in(POD_SLICE);
    node.create_cgroup(STRAY);
    node.double_token(5);
    Daemon::serve("/var/hung").stop();
    let fix = ended(guard.only("").version("").spawn(verb), case);
    for verdict in ["nested-kubepods fixed", "mount-stack fixed"] {
        assert!(fix.verdicts().contains(&verdict.into()), "{case}: {:?}", fix.verdicts());
    }
}

#[test]
fn the_guards_own_settings_stop_no_repair() {
    sandbox_with(&[Need::Fuse], |node| {
        for (name, value) in [
            ("KUBELET_GUARD_KEEP", "/var/hung/a"),
            ("KUBELET_GUARD_KEEP", "/var/link/b"),
            ("KUBELET_GUARD_METRICS_FILE", "/var/hung/guard.prom"),
            ("PATH", "/var/hung/bin:/usr/bin"),
        ] {
            node.reboot();
            symlink("hung/a", "/var/link").unwrap();
            let guard = Guard::new().kubelet("kubelet --cgroup-driver=systemd").env(name, value);
            assert_repairs_all_the_same(node, "fix --pre-start", guard, name);
        }
    });
}

#[test]
fn the_kubelets_flags_stop_no_repair() {
    sandbox_with(&[Need::Fuse, Need::Program("bash")], |node| {
        // With a real program as the kubelet, a plain `fix` also gathers the files for a trial.
        write_program("/usr/bin/kubelet", std::fs::read("/usr/bin/bash").unwrap());
        for flags in [
            "--config=@/a",
            "--config-dir=@",
            "--dynamic-config-dir=@",
            "--root-dir=@/a",
            "--container-runtime-endpoint=unix://@/a --docker-endpoint=unix://@/b",
            "--kubeconfig=@/a --cert-dir=@ --client-ca-file=@/b --resolv-conf=@/c --lock-file=@/d",
            "--image-credential-provider-bin-dir=@ --image-credential-provider-config=@/a --log-dir=@",
        ] {
            node.reboot();
            let command =
                format!("kubelet --cgroup-driver=systemd {}", flags.replace('@', "/var/hung"));
            assert_repairs_all_the_same(node, "fix", Guard::new().kubelet(&command), flags);
        }
    });
}

#[test]
fn the_units_paths_stop_no_repair() {
    sandbox_with(&[Need::Fuse], |node| {
        for lines in [
            "ExecStart=@/kubelet --cgroup-driver=systemd",
            "EnvironmentFile=-@/a\nExecStart=/usr/bin/kubelet",
            "EnvironmentFile=-@/*.env\nExecStart=/usr/bin/kubelet",
            "EnvironmentFile=-/var/h*/a\nExecStart=/usr/bin/kubelet",
            "ExecStart=/usr/bin/env -C @/kubelet kubelet --cgroup-driver=systemd",
            "WorkingDirectory=@\nExecStart=/usr/bin/kubelet --config=a",
            "ExecStartPre=@/a\nEnvironment=PATH=@\nExecStart=/usr/bin/kubelet --cgroup-driver=systemd",
            "ExecStart=/usr/bin/nsenter --mount=@/a kubelet --cgroup-driver=systemd",
            "ExecStart=/usr/bin/k3s agent --config @/a",
            "ExecStart=/usr/bin/rke2 agent --data-dir @/a",
            "ExecStart=/usr/bin/k0s worker --data-dir @/a",
        ] {
            node.reboot();
            let unit = format!("[Service]\n{}\n", lines.replace('@', "/var/hung"));
            write("/etc/systemd/system/kubelet.service", &unit);
            assert_repairs_all_the_same(node, "fix", Guard::new().kubelet(""), lines);
        }
    });
}

#[test]
fn the_paths_that_only_systemd_uses_stop_no_repair() {
    sandbox_with(&[Need::Fuse, Need::Program("bash")], |node| {
        let hung = "/var/hung/a";
        let unit = json!({
            "ExecStart": exec_start(&["/usr/bin/kubelet", "--cgroup-driver=systemd"]), "ControlPID": ["u", 0],
        });
        for (name, value) in [
            ("ExecStartPre", exec_start(&[hung])),
            ("ExecStartPre", exec_start(&["/usr/bin/bash", hung])),
            ("WorkingDirectory", json!(["s", hung])),
            ("LoadCredential", json!(["a(ss)", [["a", hung]]])),
            ("DropInPaths", json!(["as", [hung]])),
            ("Manager.UnitPath", json!(["as", [hung]])),
        ] {
            let mut properties = unit.clone();
            properties[name] = value;
            node.reboot();
            run_systemd(properties);
            assert_repairs_all_the_same(node, "fix", Guard::new().kubelet(""), name);
        }
    });
}

#[test]
fn harm_still_holds_the_kubelet_back() {
    sandbox_with(&[Need::Fuse], |node| {
        node.create_cgroup(&format!("{STRAY}/child"));
        Daemon::serve("/var/hung").stop();
        let guard =
            Guard::new().kubelet("kubelet --cgroup-driver=systemd").with("--keep /var/hung/a");
        let hook = ended(guard.spawn("fix --pre-start"), "--keep");
        assert_eq!((hook.status, hook.causes()), (Some(1), vec!["stray-cgroup"]));
    });
}
