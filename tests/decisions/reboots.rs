//! The check `next-boot`, and `check --reboot`, from the facts of a boot.

use serde_json::{Value, json};

use crate::support::*;

const HOOK: &str = r#"{"is_loaded": true, "mode": "repair"}"#;

fn node_with(boot: Value) -> Node {
    let mut node = Node::v2();
    node.live["next_boot"] = json!({"Ok": boot});
    node.live["trial"] = json!({"Ok": {"outcome": "passed", "refused_checkpoints": []}});
    node.live["host"]["obstacles"] = json!({"Ok": []});
    node
}

fn containerd(disabled_cri: Option<&str>, driver: &str, is_of_containerd_2: bool) -> Value {
    let taken = json!({"disabled_cri": disabled_cri, "driver": driver, "is_of_containerd_2": is_of_containerd_2});
    json!({"containerd": {"Ok": {"configuration": {"taken": taken}, "main_file": "/c.toml"}}})
}

fn swap() -> Value {
    json!({"swap": [{"unit": "a.swap", "area": "/a"}]})
}

#[test]
fn each_fault_is_a_warning_and_an_error_for_a_reboot() {
    let lost = |place: Value| json!({"lost": [{"path": "/a/b", "place": place}]});
    let refused =
        json!({"containerd": {"Ok": {"configuration": "refused", "main_file": "/c.toml"}}});
    for (boot, cause) in [
        (json!({"unstarted": [{"unit": "kubelet.service", "why": "masked"}]}), "not-enabled"),
        (swap(), "swap-returns"),
        (lost(json!({"tmpfs": {}})), "path-on-tmpfs"),
        (lost(json!({"mount": {"point": "/a", "source": "unit"}})), "mount-does-not-last"),
        (lost(json!({"cgroup": {"is_reserved": false}})), "cgroup-does-not-last"),
        (
            json!({"missing_devices": [{"unit": "a.mount", "device": "/dev/a", "point": "/a"}]}),
            "boot-device-missing",
        ),
        (refused, "runtime-config-invalid"),
        (containerd(Some("cri"), "cgroupfs", false), "cri-turned-off"),
        (containerd(None, "systemd", false), "driver-changes"),
    ] {
        let node = node_with(boot);
        let (plain, reboot) = (node.live("1.34", ""), node.live("1.34", "--reboot"));
        assert_eq!(
            (plain.causes(), plain.severities("next-boot"), plain.status),
            (vec![cause], vec!["warning"], 0)
        );
        assert_eq!(
            (reboot.causes(), reboot.severities("next-boot"), reboot.status),
            (vec![cause], vec!["error"], 1)
        );
        assert!(node.text("1.34").ends_with("; a reboot is not safe\n"));
    }
}

#[test]
fn a_service_that_runs_swapon_is_not_to_be_masked() {
    let swap = json!([{"unit": "a.swap", "area": "/a"}, {"unit": "cron.service"}]);
    let text = node_with(json!({"swap": swap})).text("1.34");
    assert!(text.contains("`systemctl mask a.swap`") && text.contains("of cron.service"), "{text}");
}

#[test]
fn the_next_boots_facts_are_judged_by_the_kubelets_settings_and_version() {
    let mut node = node_with(swap());
    node.settings["allows_swap"] = true.into();
    node.live["host"]["sysctls"] =
        json!({"Ok": {"kernel.panic": {"value": 10, "is_writable": true}}});
    node.live["host"]["in_user_namespace"] = json!({"Ok": false});
    node.live["next_boot"]["Ok"]["sysctls"] = json!({"kernel.panic": 0});
    assert_eq!(node.live("1.34", "--reboot").status, 0);
    node.settings["protects_kernel_defaults"] = true.into();
    assert_eq!(node.live("1.34", "--reboot").causes(), ["sysctl-reverts"]);

    // From 1.31 the kubelet takes the driver of containerd 2.
    let node = node_with(containerd(None, "systemd", true));
    assert_eq!(["1.30", "1.34"].map(|version| node.live(version, "--reboot").status), [1, 0]);
}

#[test]
fn what_a_reboot_clears_is_no_error() {
    let mut node = node_with(json!({}));
    node.pile(RUN, "/a", RUN, "/run/b", 64);
    node.live["host"]["swap_areas"] = json!({"Ok": ["/by-hand"]});
    assert_eq!(node.live("1.34", "").causes(), ["swap-on", "stack"]);
    let reboot = node.live("1.34", "--reboot");
    assert_eq!((reboot.causes(), reboot.actions(), reboot.status), (vec![], vec![], 0));
}

#[test]
fn what_needs_a_repair_stays_unless_the_hook_will_make_it() {
    let mut node =
        node_with(json!({"lost": [{"path": "/a", "place": {"cgroup": {"is_reserved": false}}}]}));
    node.settings["cgroup_root"] = "/a".into();
    node.cgroup("unified", "/a", json!({})).cgroup("unified", "/a/kubepods", json!({}));
    assert_eq!(
        node.live("1.34", "--reboot").causes(),
        ["cgroup-root-missing", "cgroup-does-not-last"]
    );
    node.live["hook"] = serde_json::from_str(HOOK).unwrap();
    assert_eq!(node.live("1.34", "--reboot").status, 0);
    node.live["hook"]["mode"] = "report".into();
    assert_eq!(node.live("1.34", "--reboot").status, 1);
}

#[test]
fn without_an_answer_only_a_reboot_fails() {
    let mut untried = node_with(json!({"has_new_settings": true}));
    untried.live["trial"]["Ok"]["outcome"] = json!({"not-tried": "too little memory"});
    let mut unasked = node_with(json!({}));
    unasked.live["next_boot"] = json!({"Err": "too old"});
    let mut old_snapshot = node_with(json!({}));
    old_snapshot.live["next_boot"] = "NotRead".into();
    for node in [untried, unasked, old_snapshot] {
        let (plain, text) = (node.live("1.34", "--fail-on unknown"), node.text("1.34"));
        assert_eq!((plain.outcome("next-boot"), plain.status), ("not-run", 0));
        assert!(text.starts_with("ok: ") && text.contains("a reboot was not judged"), "{text}");
        assert_eq!(node.live("1.34", "--reboot").status, 1);
    }
    assert_eq!(node_with(json!({})).live("1.34", "--reboot --skip next-boot").status, 1);
    assert_eq!(node_with(json!({})).live("1.34", "--reboot --mode off").status, 1);
}

#[test]
fn neither_a_warning_nor_a_doubt_reaches_the_problem_detector() {
    let doubt = json!({"unstarted": [{"unit": "kubelet.service", "why": "unknown"}]});
    for (boot, metric) in [(json!({}), Some("0")), (swap(), Some("1")), (doubt, None)] {
        let snapshot = node_with(boot).snapshot("1.34");
        let check = |format| {
            guard(
                &["check", "--snapshot", "-", "--fail-on", "warning", "--output", format],
                snapshot.as_bytes(),
            )
        };
        assert!(check("npd").status.success());
        let metrics = String::from_utf8(check("prometheus").stdout).unwrap();
        assert_eq!(
            metrics.lines().find_map(|line| line.strip_prefix("kubelet_guard_reboot_unsafe ")),
            metric
        );
    }
}
