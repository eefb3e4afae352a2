//! What else keeps a kubelet from starting, each beside its harmless twin, and what the last line says.

use serde_json::{Value, json};

use crate::support::*;

const NOTHING: [&str; 0] = [];

fn with_host(fact: &str, value: Value) -> Node {
    let mut node = Node::v2();
    node.live["host"][fact] = json!({"Ok": value});
    node
}

#[test]
fn swap_stops_a_kubelet_that_does_not_allow_it() {
    let mut node = with_host("swap_areas", json!(["/swap.img"]));
    assert_eq!(node.live("1.30", "").says("/swap.img").verdicts(), ["swap error"]);
    node.settings["allows_swap"] = true.into();
    assert_eq!(node.live("1.30", "").verdicts(), NOTHING);
}

#[test]
fn a_sysctl_matters_only_if_the_kubelet_may_not_set_it() {
    let mut node = with_host("sysctls", json!({"kernel.panic": {"value": 0, "is_writable": true}}));
    assert_eq!(node.live("1.30", "").verdicts(), NOTHING);
    node.settings["protects_kernel_defaults"] = true.into();
    assert_eq!(
        node.live("1.30", "").says("sysctl -w kernel.panic=10`").verdicts(),
        ["sysctls error"]
    );
}

#[test]
fn a_user_namespace_excuses_kmsg_and_sysctls_only_with_the_gate() {
    let mut node =
        with_host("sysctls", json!({"kernel.panic": {"value": 0, "is_writable": false}}));
    node.live["host"]["kmsg_error"] = json!({"Ok": "Operation not permitted"});
    for (gate, namespace, faults) in [(false, true, 2), (true, false, 2), (true, true, 0)] {
        node.settings["in_user_namespace"] = gate.into();
        node.live["host"]["in_user_namespace"] = json!({"Ok": namespace});
        assert_eq!(node.live("1.30", "").verdicts(), ["sysctls error", "kmsg error"][..faults]);
    }
}

#[test]
fn a_running_kubelet_frees_its_own_inotify_instances() {
    let shortage = json!({"limit": "fs.inotify.max_user_instances", "value": 128, "holders": [["fluentd", 99]]});
    let mut node = with_host("inotify", shortage);
    let report = node.live("1.30", "");
    assert_eq!(report.says("fluentd has 99").says("instances=1024`").verdicts(), ["inotify error"]);
    node.live["running_kubelet"] = json!({"pid": 7, "is_installed_binary": true});
    assert_eq!(node.live("1.30", "").verdicts(), ["inotify warning"]);
}

#[test]
fn the_runtime_must_serve_a_cri_that_the_kubelet_speaks() {
    for (v1, v1alpha2, refused) in [
        (false, false, "1.22 1.25 1.26"),
        (true, false, "1.22"),
        (false, true, "1.26"),
        (true, true, ""),
    ] {
        let mut node = Node::v2();
        node.live["runtime"] =
            json!({"serves_v1": {"Ok": v1}, "serves_v1alpha2": {"Ok": v1alpha2}});
        for version in ["1.22", "1.25", "1.26"] {
            let expected = if refused.contains(version) { &["runtime error"][..] } else { &[] };
            assert_eq!(node.live(version, "").verdicts(), expected, "{v1} {v1alpha2} {version}");
        }
    }
}

#[test]
fn the_hook_speaks_of_a_silent_runtime_only_after_a_failure() {
    let mut node = Node::v2();
    node.live["runtime"]["serves_v1"] = json!({"Err": "no runtime listens"});
    assert_eq!(node.live("1.30", "").verdicts(), ["runtime unknown"]);
    node.live["role"] = "pre-start".into();
    assert_eq!(node.live("1.30", "").verdicts(), NOTHING);
    node.live["unit"] = json!({"Ok": {"restarts": 1}});
    assert_eq!(node.live("1.30", "").verdicts(), ["runtime unknown"]);
}

fn without_cpuset(enabled: &[&str]) -> Node {
    let mut node = Node::v2();
    node.settings["cgroup_driver"] = "systemd".into();
    node.cgroup("unified", "/", json!({"exists": true, "controllers": ALL_V2, "enabled": enabled}));
    node
}

#[test]
fn cpuset_is_kept_on_for_the_kubelets_that_lose_it() {
    let mut node = without_cpuset(&["memory", "pids"]);
    for version in ["1.22", "1.31"] {
        assert_eq!(node.live(version, "").verdicts(), ["cpuset error"]);
        assert_eq!(node.live(version, "").actions(), ["planned keep-cpuset kubelet_guard.slice"]);
    }
    ["1.21", "1.32"]
        .iter()
        .for_each(|version| assert_eq!(node.live(version, "").verdicts(), NOTHING));
    node.settings["managers"] = json!({"cpu_policy": "static"});
    assert_eq!(node.live("1.34", "").verdicts(), ["cpuset error"]);
    assert_eq!(without_cpuset(&["cpu", "memory"]).live("1.29", "").verdicts(), ["cpuset warning"]);
}

#[test]
fn cpuset_is_left_to_a_unit_that_may_yet_ask_for_it() {
    let edits: [fn(&mut Node); 4] = [
        |node| node.live["runtime"]["is_silent"] = true.into(),
        |node| node.live["unit"] = json!({"Ok": {"delegates_cpuset": true}}),
        |node| node.live["systemd"]["release"] = 239.into(),
        |node| node.settings["cgroup_driver"] = "cgroupfs".into(),
    ];
    for edit in edits {
        let mut node = without_cpuset(&["memory", "pids"]);
        edit(&mut node);
        assert_eq!(node.live("1.29", "").verdicts(), NOTHING);
    }
}

#[test]
fn a_checkpoint_counts_only_for_the_kubelets_that_read_it() {
    for (kind, state, version, severity) in [
        ("memory", "damaged", "1.21", ""),
        ("memory", "damaged", "1.22", "error"),
        ("pods", "damaged", "1.32", ""),
        ("pods", "damaged", "1.33", "error"),
        ("early-pods", "damaged", "1.32", ""),
        ("cpu", "corrupt", "1.35", "error"),
        ("actuated-pods", "damaged", "1.33", "error"),
        ("claims", "damaged", "1.33", ""),
        ("claims", "damaged", "1.34", "error"),
        ("cpu", "unreadable", "1.34", "unknown"),
        ("cpu", "damaged", "1.36", "error"),
    ] {
        let node =
            with_host("checkpoints", json!([{"kind": kind, "inode": 1, "state": {state: "x"}}]));
        let report = node.live(version, "");
        assert_eq!(report.severities("checkpoints").join(" "), severity, "{kind} {version}");
        assert!(
            report.actions().iter().all(|action| action.starts_with("refused")),
            "pods may be running"
        );
    }
}

#[test]
fn a_hung_nfs_mount_anywhere_stops_the_kubelets_that_wait_for_it() {
    let mut node = Node::v2();
    node.filesystem(ROOT, "/backup", "nfs4");
    assert_eq!(node.live("1.25", "").says("was not probed").verdicts(), ["dead-mounts unknown"]);
    node.live["has_probed_all_nfs"] = true.into();
    assert_eq!(node.live("1.25", "").verdicts(), NOTHING);
    node.live["dead_mounts"] =
        json!([{"point": "/backup", "kind": "nfs4", "symptom": "it does not answer"}]);
    assert_eq!(node.live("1.25", "").verdicts(), ["dead-mounts error"]);
    assert_eq!(node.live("1.32", "").verdicts(), ["dead-mounts warning"]);
}

#[test]
fn a_root_that_is_named_as_a_slice_is_corrected_and_not_created() {
    let mut node = Node::v2();
    (node.settings["cgroup_driver"], node.settings["cgroup_root"]) =
        ("systemd".into(), "/a.slice/a-b.slice".into());
    node.cgroup("unified", "/a.slice.slice/a.slice-a_b.slice.slice", json!({}));
    let report = node.live("1.30", "--only cgroup-root");
    assert_eq!(report.says("Set cgroupRoot: /a/b,").actions(), NOTHING);
}

#[test]
fn private_host_paths_count_only_in_the_runtimes_namespace() {
    let mut node = Node::v2();
    node.mount(RUN)["shared"] = Value::Null;
    assert_eq!(
        node.live("1.30", "").says("--make-rshared /run`").verdicts(),
        ["mount-propagation warning"]
    );
    node.live["has_own_mount_namespace"] = true.into();
    assert_eq!(node.live("1.30", "").verdicts(), NOTHING);
}

#[test]
fn a_boot_parameter_that_is_given_is_not_advised() {
    let mut node = Node::v2();
    node.cgroup(
        "unified",
        "/",
        json!({"exists": true, "controllers": ["cpu"], "enabled": ["cpu"]}),
    );
    node.live["kernel"] = json!({"controllers": {"memory": false}});
    node.live("1.30", "").says("boot with cgroup_enable=memory");
    node.live["kernel"]["cgroup_parameters"] = json!(["cgroup_enable=memory"]);
    assert!(!node.text("1.30").contains("cgroup_enable"));
}

#[test]
fn a_failing_unit_is_never_ok() {
    for (unit, is_failing) in [
        (json!({"has_failed": true}), true),
        (json!({"awaits_restart": true}), true),
        (json!({"restarts": 5, "seconds_since_start": 3}), true),
        (json!({"restarts": 5, "seconds_since_start": 9000}), false),
        (json!({"restarts": 5, "is_stopped": true}), false),
        (json!({"restarts": 1, "seconds_since_start": 3}), false),
    ] {
        let mut node = Node::v2();
        node.live["unit"] = json!({"Ok": unit});
        node.live["unit"]["Ok"]["name"] = "kubelet.service".into();
        let text = node.text("1.30");
        assert_eq!(text.contains("`journalctl -u kubelet.service"), is_failing, "{text}");
        assert_eq!(text.lines().last().unwrap().starts_with("ok"), !is_failing, "{text}");
        assert_eq!(node.live("1.30", "").status, i32::from(is_failing));
        node.live["has_yet_to_join"] = true.into();
        assert_eq!(node.live("1.30", "").status, 0);
    }
}

#[test]
fn a_check_that_could_not_tell_rules_out_ok() {
    let mut node = Node::v2();
    node.live["host"]["swap_areas"] = json!({"Err": "cannot read /proc/swaps"});
    assert!(node.text("1.30").lines().last().unwrap().starts_with("inconclusive: "));
    assert_eq!(node.live("1.30", "").status, 0);
}

#[test]
fn settings_that_a_reload_would_bring_are_judged_and_repair_nothing() {
    let mut node = with_host("sysctls", json!({"kernel.panic": {"value": 0, "is_writable": true}}));
    node.live["unit"] = json!({"Ok": {"name": "kubelet.service"}});
    let mut settings = node.settings.clone();
    settings["protects_kernel_defaults"] = true.into();
    settings["reserved"] = json!([{"kind": "kube", "cgroup": "/fleet"}]);
    node.cgroup("unified", "/fleet", json!({}));
    assert_eq!(node.live("1.30", "").verdicts(), NOTHING);

    let runtime = json!({"serves_v1": {"Err": "no runtime runs"}});
    node.live["after_reload"] = json!({"settings": settings, "runtime": runtime});
    let report = node.live("1.30", "--create-reserved");
    let expected = ["reserved-cgroups error", "sysctls error", "runtime unknown"];
    assert_eq!(report.says("after `systemctl daemon-reload`").verdicts(), expected);
    assert_eq!(report.actions(), NOTHING);
}
