//! When a trial is made again, and what is remembered meanwhile.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::trials::{NEEDS, PASSES, failing_with, in_a_unit, install};

const LAST_TRIAL: &str = "/run/kubelet-guard/trial.json";
const LAST_RESTART: &str = "/run/kubelet-guard/restart.json";
const HANGS: &str = "while :; do :; done";
const PLUGIN: &str = "check --output=npd";

/// The stand-in runs /etc/hosts, which the guard copies but does not watch for changes.
fn kubelet_that(script: &str) -> Guard {
    let guard = install(". /etc/hosts");
    from_now_on(script);
    guard
}

fn from_now_on(script: &str) {
    write("/etc/hosts", script);
}

fn hook(guard: &Guard, mut unit: Value) -> Guard {
    unit["ControlPID"] = json!(["u", ASKER]);
    in_a_unit(guard.clone(), unit)
}

fn restarts(count: u32) -> Value {
    json!({"NRestarts": ["u", count]})
}

fn starts_a_trial(guard: &Guard, verb: &str) -> bool {
    Strace::around(guard, "-e trace=pivot_root").run(verb);
    Strace::log().iter().any(|call| call.contains("pivot_root("))
}

fn note(file: &str) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default()
}

fn backdate(file: &str, seconds: i64) {
    let mut note = note(file);
    note["time"] = (note["time"].as_i64().unwrap() - seconds).into();
    fs::write(file, note.to_string()).unwrap();
}

#[test]
fn a_first_crash_costs_no_trial_and_a_crash_loop_gets_one() {
    sandbox_with(NEEDS, |_| {
        let guard = kubelet_that(PASSES);
        let tries = |unit: &Value| {
            let _ = fs::remove_file(LAST_TRIAL);
            starts_a_trial(&hook(&guard, unit.clone()), "fix --pre-start")
        };
        assert_eq!([0, 1, 2, 1].map(|count| tries(&restarts(count))), [false, false, true, false]);

        let up_since_boot =
            json!({"NRestarts": ["u", 5], "ActiveEnterTimestampMonotonic": ["t", 1]});
        let on_systemd_219 = json!({"ExecMainStatus": ["u", 1]});
        for unit in [up_since_boot, on_systemd_219] {
            backdate(LAST_RESTART, 3600);
            assert_eq!([tries(&unit), tries(&unit)], [false, true], "{unit}");
        }
    });
}

#[test]
fn the_hook_keeps_a_refusal_for_minutes_and_only_for_the_same_files() {
    sandbox_with(NEEDS, |_| {
        let refusal = failing_with("unknown flag: --a");
        let hook = hook(&kubelet_that(&refusal), restarts(2));
        let verdict = || hook.run("fix --pre-start").verdicts().concat();
        assert_eq!(verdict(), "kubelet-settings error");
        from_now_on(PASSES);
        assert_eq!(verdict(), "kubelet-settings error");
        backdate(LAST_TRIAL, 240);
        assert_eq!(verdict(), "");
        install(&refusal);
        assert_eq!(verdict(), "kubelet-settings error");
    });
}

#[test]
fn the_hook_tries_again_after_a_trial_that_ran_out_of_time() {
    sandbox_with(NEEDS, |_| {
        let checkpoint = format!("{KUBELET_DIRECTORY}/dra_manager_state");
        write(&checkpoint, "{}");
        let guard = kubelet_that(HANGS).only("kubelet-settings,checkpoints");
        let hook = hook(&guard, restarts(2));
        let in_a_hurry = hook.clone().with("--timeout 6");
        assert_eq!(in_a_hurry.run("fix --pre-start").verdicts(), ["kubelet-settings unknown"]);
        assert!(starts_a_trial(&in_a_hurry, "fix --pre-start"));
        assert!(!starts_a_trial(&in_a_hurry, "fix --pre-start"), "it backs off");

        let refusal = failing_with("failed to create claimInfo cache");
        from_now_on(&format!("if [[ -e {checkpoint} ]]; then {refusal}; fi; {PASSES}"));
        backdate(LAST_TRIAL, 30);
        assert_eq!(hook.run("fix --pre-start").verdicts(), ["checkpoints fixed"]);
    });
}

#[test]
fn monitoring_retries_by_itself_and_follows_an_operators_trial() {
    sandbox_with(NEEDS, |_| {
        let guard = kubelet_that("exit 1").output("");
        guard.run("check");
        assert!(!exists(LAST_TRIAL));
        // Monitoring tries only settings that have been still for a minute.
        sleep(Duration::from_secs(61));

        let watcher = Watcher::start(&guard.clone().with("--interval 3600"));
        eventually("a trial without a verdict", || note(LAST_TRIAL)["misses"] == 1);
        eventually("a second one", || note(LAST_TRIAL)["misses"] == 2);
        from_now_on(&failing_with("unknown flag: --a"));
        watcher.await_words("it refuses");
        drop(watcher);

        from_now_on(PASSES);
        assert_eq!(guard.run(PLUGIN).status, Some(1));
        assert_eq!(guard.run("check --kubelet-arg=--b").status, Some(0));
        assert_eq!(guard.run(PLUGIN).status, Some(1), "a what-if replaces nothing");
        assert_eq!(guard.run("check").status, Some(0));
        assert!(!starts_a_trial(&guard, PLUGIN));
        assert_eq!(guard.run(PLUGIN).status, Some(0));
    });
}
