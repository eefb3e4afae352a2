//! Whether systemd could start the kubelet's unit: as it has loaded it, and as its files have it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;
use crate::trials::{COMMAND, NEEDS, PASSES, failing_with, in_a_unit, install};

const UNIT: &str = "/etc/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-edit.conf";
const BAD_PATH: &str = "unusable-unit-path error";

fn commands(lines: &[(&str, bool)]) -> Value {
    let command = |&(line, may_fail): &(&str, bool)| {
        let words: Vec<_> = line.split(' ').collect();
        json!([words[0], words, u8::from(may_fail), 0, 0, 0, 0, 0, 0, 0])
    };
    json!(["a(sasbttttuii)", lines.iter().map(command).collect::<Vec<_>>()])
}

#[test]
fn what_systemd_needs_must_be_there_unless_it_has_a_dash_or_the_start_makes_it() {
    sandbox_with(NEEDS, |_| {
        let guard = install(PASSES).only("kubelet-unit");
        for file in ["/usr/bin/cp", "/usr/bin/opaque"] {
            write_program(file, "#!/usr/bin/bash");
        }
        write("/etc/plain", "#!/usr/bin/bash");
        let before = |lines: &[_]| json!({"ExecStartPre": commands(lines)});
        let requiring = |state: &str| {
            json!({"Requires": ["as", ["near.service"]], "Units": {
                "near": {"LoadState": ["s", "loaded"], "BindsTo": ["as", ["far.service"]]},
                "far": {"LoadState": ["s", state]},
            }})
        };
        for (properties, expected) in [
            (json!({}), ""),
            (json!({"LoadState": ["s", "masked"]}), "unit-not-loadable error"),
            (requiring("loaded"), ""),
            (requiring("not-found"), "missing-dependency error"),
            (requiring("masked"), "missing-dependency error"),
            (json!({"Wants": ["as", ["far.service"]], "Units": requiring("masked")["Units"]}), ""),
            (json!({"EnvironmentFiles": ["a(sb)", [["/etc/absent", 0]]]}), BAD_PATH),
            (json!({"EnvironmentFiles": ["a(sb)", [["/etc/*/absent", 0]]]}), BAD_PATH),
            (json!({"EnvironmentFiles": ["a(sb)", [["/etc/absent", 1], ["/e?c/pla*", 0]]]}), ""),
            (json!({"WorkingDirectory": ["s", "/run/own"]}), BAD_PATH),
            (json!({"WorkingDirectory": ["s", "!/run/own"]}), ""),
            (
                json!({"WorkingDirectory": ["s", "/run/own"], "RuntimeDirectory": ["as", ["own"]]}),
                "",
            ),
            (
                json!({"Conditions": ["a(sbbsi)", [["ConditionPathExists", 0, 0, "/absent", 0]]]}),
                BAD_PATH,
            ),
            (
                json!({"Conditions": ["a(sbbsi)", [["ConditionPathExists", 0, 1, "/absent", 0]]]}),
                "",
            ),
            (before(&[("/opt/absent", false)]), BAD_PATH),
            (before(&[("/opt/absent", true)]), ""),
            (before(&[("/etc/plain", false)]), BAD_PATH),
            (before(&[("/usr/bin/cp /a /opt/absent", false), ("/opt/absent", false)]), ""),
            (before(&[("/opt/absent", false), ("/usr/bin/cp /a /opt/absent", false)]), BAD_PATH),
            (
                before(&[("/usr/bin/opaque", false), ("/opt/absent", false)]),
                "unusable-unit-path unknown",
            ),
        ] {
            let check = in_a_unit(guard.clone(), properties.clone()).run("check");
            assert_eq!(check.graded_causes(), expected, "{properties}");
        }
    });
}

#[test]
fn an_edit_that_is_not_loaded_is_judged_too_and_the_finding_says_which_fails() {
    sandbox_with(NEEDS, |_| {
        let script = format!(
            "if [[ $2$BAD == *--old* ]]; then {}; fi; {PASSES}",
            failing_with("unknown flag: --old")
        );
        let guard = install(&script).only("kubelet-settings,kubelet-unit");
        write(UNIT, &format!("[Service]\nExecStart={} $MORE\n", COMMAND.join(" ")));
        let check = |edit: &str, loaded: &[&str]| {
            write(DROP_IN, &format!("[Service]\n{edit}\n"));
            let unit = json!({"NeedDaemonReload": ["b", 1], "Environment": ["as", loaded], "Units": {
                "absent": {"LoadState": ["s", "not-found"]},
            }});
            in_a_unit(guard.clone(), unit).run("check")
        };
        assert_eq!(check("Environment=MORE=--new", &[]).graded_causes(), "");
        for (edit, expected) in [
            ("Environment=MORE=--old", "refused-unknown-flag error"),
            ("ExecStart=/usr/bin/kubelet", "unit-not-loadable error"),
            ("ExecStart=\nExecStart=/opt/kubelet", "unusable-binary error"),
            ("WorkingDirectory=/absent", BAD_PATH),
            ("[Unit]\nRequires=absent.service", "missing-dependency error"),
        ] {
            let check = check(edit, &[]);
            assert!(check.graded_causes().contains(expected), "{edit}");
            assert!(check.says("after `systemctl daemon-reload`"), "{edit}");
        }
        assert!(check("Environment=MORE=--old", &[]).says(&format!("Remove --old from {DROP_IN}")));

        let fixed_on_disk = check("", &["BAD=--old"]);
        assert_eq!(fixed_on_disk.graded_causes(), "refused-unknown-flag error");
        assert!(fixed_on_disk.says("until `systemctl daemon-reload`"));
        let both = check("Environment=BAD=--old A=b", &["BAD=--old"]);
        assert!(
            both.graded_causes() == "refused-unknown-flag error" && !both.says("daemon-reload")
        );
    });
}

#[test]
fn an_edit_that_is_not_loaded_reaches_the_other_checks_but_no_repair_and_no_hold() {
    sandbox_with(NEEDS, |node| {
        let stray = "/kubepods.slice/kubepods";
        node.create_cgroup(stray);
        let flags = "--cgroup-driver=systemd --enforce-node-allocatable=kube-reserved";
        write(
            UNIT,
            &format!("[Service]\nExecStart=/usr/bin/kubelet {flags}\nWorkingDirectory=/absent\n"),
        );
        let guard =
            install(PASSES).only("nested-kubepods,reserved-cgroups,kubelet-unit").version("1.30.3");
        let unit = |control| json!({"NeedDaemonReload": ["b", 1], "ControlPID": ["u", control]});

        let fix = in_a_unit(guard.clone(), unit(json!(0))).run("fix");
        assert!(
            fix.causes().contains(&"reserved-cgroup-unusable") && fix.actions("done").is_empty()
        );
        let hook =
            in_a_unit(guard, unit(json!(ASKER))).with("--fail-on error").run("fix --pre-start");
        assert!(hook.status == Some(0) && !hook.says("daemon-reload"));
        assert!(exists(&node.directory(stray)));
    });
}

#[test]
fn a_missing_file_is_an_error_unless_a_command_of_the_unit_may_yet_make_it() {
    sandbox_with(NEEDS, |_| {
        let guard = install(&failing_with(
            "unable to load client CA file: open /etc/ca: no such file or directory",
        ));
        write_program("/usr/bin/opaque", fs::read("/usr/bin/sleep").unwrap());
        let now = || u64::try_from(std::time::UNIX_EPOCH.elapsed().unwrap().as_micros()).unwrap();
        let causes = |line, last_run: u64| {
            let unit = json!({"ExecStartPre": commands(&[(line, false)]), "ExecMainStartTimestamp": ["t", last_run]});
            in_a_unit(guard.clone(), unit).run("check").graded_causes()
        };
        let (refused, in_doubt) = ("refused-authority error", "trial-inconclusive unknown");
        assert_eq!(causes("/sbin/iptables -P FORWARD ACCEPT", 0), refused);
        assert_eq!(causes("/usr/bin/cp /a /etc/ca", 0), "not-tried info");
        assert_eq!(causes("/usr/bin/opaque", 0), in_doubt);
        assert_eq!(causes("/usr/bin/opaque", now()), refused);
        // That kubelet has run before the program was replaced.
        assert_eq!(causes("/usr/bin/opaque", now() - 3_600_000_000), in_doubt);
    });
}
