//! Verdicts where the kubelet's flags are hidden, may be stale, or are stated afterwards.

use serde_json::{Value, json};

use crate::support::*;

const STRAY: &str = "/kubepods.slice/kubepods";

fn hidden(mut node: Node) -> Node {
    node.settings = "it has the kubelet built in".into();
    node.live["launch"] = json!({"launcher": "systemd", "is_opaque": true});
    node
}

fn with_stray(mut node: Node, roots_with_slices: Value) -> Node {
    node.cgroup("unified", STRAY, json!({"exists": true, "populated": true}));
    node.live["cgroups"]["roots_with_slices"] = json!({"Ok": roots_with_slices});
    node
}

#[test]
fn a_stray_beside_pods_in_slices_is_harm_whatever_the_flags() {
    let verdicts = |node: Node, roots| {
        with_stray(node, roots).live("1.30", "--only nested-kubepods").verdicts()
    };
    assert_eq!(verdicts(hidden(Node::v2()), json!(["/"])), ["nested-kubepods harm"]);
    assert_eq!(verdicts(hidden(Node::v2()), json!([])), ["nested-kubepods unknown"]);
    let mut stale = Node::v2();
    stale.settings["stale_keys"] = json!(["cgroupDriver"]);
    assert_eq!(verdicts(stale.clone(), json!(["/"])), ["nested-kubepods harm"]);
    stale.settings["cgroup_driver"] = "systemd".into();
    assert_eq!(verdicts(stale.clone(), json!(["/"])), ["nested-kubepods harm"]);
    assert_eq!(verdicts(stale, json!([])), ["nested-kubepods warning"]);
}

#[test]
fn a_stale_setting_warns_and_creates_nothing() {
    let mut node = Node::v2();
    node.settings["cgroup_root"] = "/fleet".into();
    node.cgroup("unified", "/fleet", json!({}));
    node.live["host"]["swap_areas"] = json!({"Ok": ["/swap"]});
    let report = |node: &Node| node.live("1.30", "--only cgroup-root,swap");
    assert_eq!(report(&node).verdicts(), ["cgroup-root error", "swap error"]);
    node.settings["stale_keys"] = json!(["cgroupRoot"]);
    assert_eq!(
        report(&node).says("cgroup-root-missing").verdicts(),
        ["swap error", "cgroup-root warning"]
    );
    assert!(report(&node).actions().iter().all(|action| action.starts_with("refused")));
}

#[test]
fn what_blocks_the_top_cgroup_needs_no_flags_but_a_kubelet() {
    let mut node = hidden(Node::v2());
    let mut top = json!({"exists": true, "controllers": ALL_V2, "enabled": ["memory"]});
    node.cgroup("unified", "/", top.clone());
    node.live["cgroups"]["realtime_processes"] = json!(["corosync (process 9)"]);
    node.live["cgroups"]["realtime_groups"] = true.into();
    assert_eq!(node.live("", "").says("corosync").severities("cgroup-controllers"), ["error"]);
    (top["enabled"], top["is_occupied"]) = (json!([]), true.into());
    node.cgroup("unified", "/", top);
    assert_eq!(
        node.live("", "").says("processes of its own").severities("cgroup-controllers"),
        ["error"]
    );
    node.live["launch"]["launcher"] = Value::Null;
    assert_eq!(node.live("", "").severities("cgroup-controllers"), ["unknown"]);
}

#[test]
fn a_snapshot_takes_stated_flags() {
    let node = hidden(Node::hybrid());
    let severities = |options| node.live("1.35", options).severities("cgroup-version").join(" ");
    assert_eq!(severities(""), "warning");
    assert_eq!(severities("-- kubelet"), "error");
    assert_eq!(severities("-- kubelet --fail-cgroupv1=false"), "");
    let elsewhere = node.live("1.30", "-- kubelet --cgroup-driver=systemd --cgroup-root=/unread");
    assert_eq!(
        [elsewhere.severities("nested-kubepods"), elsewhere.severities("cgroup-root")],
        [["unknown"]; 2]
    );
}

#[test]
fn a_launcher_is_not_taken_for_a_kubelet_with_default_flags() {
    let driver = |command| {
        Node::hybrid().saved(&format!("-- {command}")).json["kubelet"]["cgroup_driver"].clone()
    };
    for command in [
        "k3s server --cgroup-driver=systemd",
        "kubelite --kubeconfig-file=/k",
        "rke2 agent",
        "sh -c x",
    ] {
        assert_eq!(driver(command), Value::Null, "{command}");
    }
    assert_eq!(driver("kubenswrapper /usr/bin/kubelet --cgroup-driver=systemd"), "systemd");
}

#[test]
fn a_runtime_that_reveals_no_driver_is_unknown() {
    let mut node = Node::v2();
    node.live["runtime"]["driver"] = Value::Null;
    assert_eq!(node.live("1.30", "").verdicts(), ["cgroup-driver unknown"]);
}
