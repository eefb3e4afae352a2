//! `history`, and the counters that come from it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

const FILE: &str = "/var/lib/kubelet-guard/history.jsonl";

fn history() -> Outcome {
    Guard::bare().output("json").run("history")
}

/// Each entry as "BY OUTCOME CHECK COUNT".
fn entries() -> Vec<String> {
    let describe = |entry: &Value| {
        format!("{} {} {} {}", entry["by"], entry["outcome"], entry["check"], entry["count"])
            .replace('"', "")
    };
    history().report["entries"].as_array().unwrap().iter().map(describe).collect()
}

fn repair_a_stack(verb: &str) -> Outcome {
    while Table::read().depth(ACCOUNT) < 16 {
        bind(TOKEN, ACCOUNT);
    }
    let fix = Guard::new().run(verb);
    assert_eq!((fix.status, fix.verdicts()), (Some(0), vec!["mount-stack fixed".into()]));
    fix
}

#[test]
fn it_lists_repairs_refusals_and_held_starts_and_nothing_else() {
    sandbox(|node| {
        Guard::new().run_idle("fix");
        node.double_token(5);
        ["check", "fix --dry-run", "fix --mode report"]
            .into_iter()
            .for_each(|verb| drop(Guard::new().run_idle(verb)));
        assert!(!exists("/var/lib/kubelet-guard"));
        assert!(Guard::bare().run("history").stdout.starts_with("nothing has been"));

        (0..2).for_each(|_| drop(Guard::new().run_idle("fix --periodic --keep /run")));
        repair_a_stack("fix");
        node.create_cgroup("/kubepods.slice/kubepods");
        let _in_the_stray = node.run_in("/kubepods.slice/kubepods");
        let hook = Guard::new().kubelet("kubelet --cgroup-driver=systemd").run("fix --pre-start");
        assert_eq!(hook.status, Some(1));
        assert_eq!(
            entries(),
            [
                "timer refused mount-stack 2",
                "operator repaired mount-stack 1",
                "hook refused nested-kubepods 1",
                "hook held-back nested-kubepods 1"
            ]
        );
        let text = Guard::bare().unprivileged().run("history");
        assert!(
            text.says("Z the timer refused to repair: 16 mounts")
                && text.says("--keep /run")
                && text.says("2 times since 2")
        );
    });
}

#[test]
fn the_counters_outlive_a_check_and_the_loss_of_run() {
    sandbox(|node| {
        node.double_token(1);
        (0..2).for_each(|_| drop(repair_a_stack("fix --metrics-file /guard.prom")));
        let counter =
            "\nkubelet_guard_outcomes_total{check=\"mount-stack\",outcome=\"repaired\"} 2\n";
        assert!(fs::read_to_string("/guard.prom").unwrap().contains(counter));
        fs::remove_dir_all("/run/kubelet-guard").unwrap();
        Guard::new().only("swap").run("check --metrics-file /guard.prom");
        let metrics = fs::read_to_string("/guard.prom").unwrap();
        assert!(
            metrics.contains(counter)
                && metrics.contains("# TYPE kubelet_guard_outcomes_total counter")
        );
    });
}

#[test]
fn a_torn_write_costs_one_entry() {
    sandbox(|node| {
        node.double_token(1);
        ["fix", "fix --periodic"].into_iter().for_each(|verb| drop(repair_a_stack(verb)));
        let text = fs::read_to_string(FILE).unwrap();
        write(FILE, &text[..text.len() - 20]);
        assert!(history().stderr.contains(&format!("{FILE}, line 3: it is damaged")));
        repair_a_stack("fix --pre-start");
        assert_eq!(entries(), ["operator repaired mount-stack 1", "hook repaired mount-stack 1"]);
        assert_eq!(history().stderr, "");
    });
}

#[test]
fn the_file_stays_small_and_the_totals_whole() {
    sandbox(|node| {
        node.double_token(1);
        repair_a_stack("fix");
        let text = fs::read_to_string(FILE).unwrap();
        let mut entry: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        let others = (0..2000).map(|subject| {
            entry["subject"] = subject.into();
            format!("{entry}\n")
        });
        write(FILE, &(text + &others.collect::<String>()));
        repair_a_stack("fix");
        assert!(fs::metadata(FILE).unwrap().len() < 128 << 10);
        assert_eq!(history().report["totals"], json!({"mount-stack": {"repaired": 2002}}));
    });
}

#[test]
fn a_history_that_cannot_be_kept_stops_no_repair() {
    sandbox(|node| {
        node.double_token(1);
        let newer = "{\"kubelet_guard_history\":2}\nwhatever follows\n";
        write(FILE, newer);
        assert!(repair_a_stack("fix --pre-start").says("format 2 is too new"));
        assert_eq!((history().status, &*fs::read_to_string(FILE).unwrap()), (Some(2), newer));
        fs::remove_file(FILE).unwrap();
        bind("/var/lib/kubelet-guard", "/var/lib/kubelet-guard");
        make_read_only("/var/lib/kubelet-guard");
        assert!(repair_a_stack("fix --pre-start").says("the history is not kept"));
    });
}
