//! No conclusion rests on the silence of a check that did not run.

use serde_json::{Value, json};

use crate::support::{Node, guard};

fn in_a_unit(launcher: &str, mut unit: Value) -> Node {
    let mut node = Node::v2();
    unit["name"] = "kubelet.service".into();
    node.live["unit"] = json!({"Ok": unit});
    node.live["launch"] = json!({"launcher": launcher});
    node.live["teardowns"] = json!({"Ok": {}});
    node
}

fn running(launcher: &str) -> Node {
    in_a_unit(launcher, json!({"main_pid": 7, "restarts": 0, "seconds_since_start": 9000}))
}

fn failed_with(failure: Value) -> Node {
    let mut node = in_a_unit("systemd", json!({"has_failed": true}));
    node.live["failure"] = json!({"Ok": failure});
    node
}

fn tried(mut node: Node, outcome: Value) -> Node {
    node.live["trial"] = json!({"Ok": {"outcome": outcome, "refused_checkpoints": []}});
    node
}

fn last_line(node: &Node) -> String {
    node.text("1.30").lines().last().unwrap().into()
}

#[test]
fn the_report_lists_how_each_check_has_ended() {
    let mut node = Node::v2();
    node.live["host"]["swap_areas"] = json!({"Ok": ["/swap"]});
    node.live["host"]["sysctls"] = json!({"Err": "no /proc/sys"});
    let report = node.live("1.30", "--skip kmsg");
    let outcomes = ["inotify", "swap", "sysctls", "kmsg", "kubelet-settings"];
    assert_eq!(
        outcomes.map(|check| report.outcome(check)),
        ["passed", "found", "unknown", "not-run", "not-run"]
    );
    assert_eq!(report.causes(), ["swap-on", "unreadable"]);
    assert_eq!(node.saved("").outcome("swap"), "not-run");
}

#[test]
fn a_cause_is_gone_only_if_every_check_that_could_tell_has_passed() {
    let flag = failed_with(json!({"complaints": ["unknown-flag"], "has_changed_since": true}));
    let swap = failed_with(json!({"complaints": ["swap"]}));
    let unheard_of = failed_with(json!({"has_changed_since": true}));
    for (node, options, is_gone) in [
        (flag.clone(), "", false),
        (tried(flag.clone(), json!({"not-tried": "no room"})), "", false),
        (tried(flag, json!("passed")), "", true),
        (swap.clone(), "", true),
        (swap, "--skip swap", false),
        (tried(unheard_of, json!("passed")), "", false),
    ] {
        let report = node.live("1.30", options);
        let expected = if is_gone { ("start-failed-cause-gone", 0) } else { ("start-failed", 1) };
        assert_eq!((report.causes()[0], report.status), expected, "{:#}", node.live);
    }
}

#[test]
fn an_error_takes_the_place_only_of_a_failure_that_it_explains() {
    for (complaint, causes) in
        [("swap", &["swap-on"][..]), ("unknown-flag", &["swap-on", "start-failed"])]
    {
        let mut node = failed_with(json!({"complaints": [complaint]}));
        node.live["host"]["swap_areas"] = json!({"Ok": ["/swap"]});
        assert_eq!(node.live("1.30", "").causes(), causes);
    }
}

#[test]
fn the_sentences_that_0_2_stored_keep_their_meaning() {
    let failure = json!({"refused_part": "a feature gate", "checks": ["kubelet-settings"]});
    let mut node = failed_with(failure);
    assert_eq!(node.live("1.30", "").says("it refused a feature gate").causes(), ["start-failed"]);
    node.live["trial"] = json!({"Ok": {
        "outcome": {"refused": "a feature gate"}, "checks": [], "refused_checkpoints": [],
    }});
    assert_eq!(node.live("1.30", "").causes(), ["refused-feature-gate"]);

    let node = failed_with(json!({"refused_part": null, "checks": ["swap"]}));
    assert_eq!(node.live("1.30", "").causes(), ["start-failed-cause-gone"]);
}

#[test]
fn the_last_line_says_whether_the_kubelet_runs_and_would_start() {
    let stopped = in_a_unit("systemd", json!({"is_stopped": true}));
    for (node, words) in [
        (tried(running("systemd"), json!("passed")), "is running, and it would start"),
        (tried(stopped, json!("passed")), "is not running, and it would start"),
        (running("systemd"), "is running, and its start was not tried"),
    ] {
        let line = last_line(&node);
        assert!(line.starts_with("ok: ") && line.contains(words), "{line}");
    }
}

#[test]
fn a_launcher_that_is_up_does_not_show_that_its_kubelet_is() {
    let mut node = running("k3s");
    assert_eq!(node.live("1.30", "").json["kubelet"]["running"], Value::Null);
    assert!(last_line(&node).starts_with("inconclusive: "));
    for (is_up, seconds, causes) in
        [(true, 9000, &[][..]), (false, 20, &[]), (false, 9000, &["launcher-without-kubelet"])]
    {
        node.live["presence"] = json!({"Ok": {"is_up": is_up, "launcher_seconds": seconds}});
        let report = node.live("1.30", "");
        assert_eq!(
            (&*report.causes(), &report.json["kubelet"]["running"]),
            (causes, &json!(is_up))
        );
    }
    node.live["launch"]["has_no_kubelet"] = true.into();
    assert_eq!(node.live("1.30", "").status, 0);
}

#[test]
fn fail_on_unknown_fails_for_a_check_that_could_not_tell() {
    let mut node = Node::v2();
    assert_eq!(node.live("1.30", "--fail-on unknown").status, 0);
    node.live["host"]["swap_areas"] = json!({"Err": "cannot read /proc/swaps"});
    assert_eq!(node.live("1.30", "--fail-on unknown").status, 1);
    assert_eq!(node.live("1.30", "--fail-on warning").status, 0);
}

#[test]
fn snapshots_that_are_each_inconclusive_are_not_ok_together() {
    let mut node = Node::v2();
    node.live["host"]["swap_areas"] = "NotRead".into();
    assert!(last_line(&node).starts_with("inconclusive: "));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, node.snapshot("1.30")).unwrap();
    let file = file.path().to_str().unwrap();
    let out = guard(&["check", "--snapshot", file, file], b"").stdout;
    assert!(out.ends_with(b"2 snapshots: 2 unknown\n"), "{}", String::from_utf8_lossy(&out));
}
