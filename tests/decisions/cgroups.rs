//! The checks of the cgroups that a kubelet needs.

use serde_json::json;

use crate::support::{ALL_V2, Node};

const STRAY: &str = "/kubepods.slice/kubepods";

fn with_systemd(mut node: Node) -> Node {
    node.settings["cgroup_driver"] = "systemd".into();
    node
}

fn verdicts(node: &Node, version: &str) -> Vec<String> {
    node.live(version, "").verdicts()
}

/// A v2 node whose cgroupRoot is missing, and whose top cgroup hands on all but two controllers.
fn v2_without_root(driver: &str) -> Node {
    let mut node = Node::v2();
    (node.settings["cgroup_root"], node.settings["cgroup_driver"]) = ("/k".into(), driver.into());
    node.cgroup(
        "unified",
        "/",
        json!({"exists": true, "controllers": ALL_V2, "enabled": ["cpu", "memory", "pids"]}),
    );
    for cgroup in ["/k", "/k/kubepods", "/k.slice", "/k.slice/k-kubepods.slice"] {
        node.cgroup("unified", cgroup, json!({}));
    }
    node
}

#[test]
fn healthy_nodes_have_no_finding_with_or_without_a_pod_root() {
    let mut first_boot = Node::hybrid();
    first_boot.in_every_v1("/kubepods", &json!({})).in_every_v1("/kubepods.slice", &json!({}));
    for node in [Node::v1_under("/"), Node::hybrid(), first_boot, Node::v2()] {
        assert_eq!(verdicts(&node, "1.34"), [""; 0]);
        assert_eq!(verdicts(&with_systemd(node), "1.25"), [""; 0]);
    }
}

#[test]
fn a_missing_root_is_created_where_it_is_missing() {
    let mut node = Node::hybrid();
    node.settings["cgroup_root"] = "/k".into();
    node.in_every_v1("/k", &json!({"exists": true})).in_every_v1("/k/kubepods", &json!({}));
    node.cgroup("rdma", "/k", json!({})).cgroup("hugetlb", "/k", json!({}));
    assert_eq!(verdicts(&node, "1.17"), [""; 0]);
    assert_eq!(node.live("1.18", "").actions(), ["planned mkdir /sys/fs/cgroup/hugetlb/k"]);
    node.settings["cgroups_per_qos"] = false.into();
    assert_eq!(verdicts(&node, "1.18"), [""; 0]);
}

#[test]
fn on_v2_a_root_comes_with_its_controllers_and_a_slice_from_systemd() {
    let enable = "planned enable-controllers /sys/fs/cgroup";
    let report = v2_without_root("systemd").live("1.34", "");
    assert_eq!(report.verdicts(), ["cgroup-root error"]);
    assert_eq!(report.actions(), ["planned start-slice k.slice", enable]);
    assert_eq!(report.json["actions"][1]["controllers"], json!(["cpuset", "hugetlb"]));
    let actions = v2_without_root("cgroupfs").live("1.34", "").actions();
    assert_eq!(actions, ["planned mkdir /sys/fs/cgroup/k", enable, &format!("{enable}/k")]);
}

#[test]
fn no_root_is_made_valid_while_pods_run_under_another() {
    for exists in [false, true] {
        for others in [json!(["/kubepods"]), json!(null)] {
            let mut node = v2_without_root("cgroupfs");
            node.cgroup("unified", "/k", json!({"exists": exists})).live["cgroups"]["other_pod_roots"] =
                others;
            let report = node.live("1.34", "--fail-on harm");
            assert!(
                report.actions().iter().all(|action| action.starts_with("refused"))
                    && !report.actions().is_empty()
            );
            assert_eq!(report.status, 0);
        }
    }
}

#[test]
fn controllers_are_enabled_under_systemd_only_just_before_the_kubelet() {
    let mut node = v2_without_root("systemd");
    node.cgroup("unified", "/k.slice", json!({"exists": true}));
    assert_eq!(verdicts(&node, "1.34"), ["cgroup-controllers error"]);
    assert_eq!(node.live("1.34", "").actions(), ["refused enable-controllers /sys/fs/cgroup"]);
    node.live["role"] = "pre-start".into();
    assert_eq!(node.live("1.34", "").actions(), ["planned enable-controllers /sys/fs/cgroup"]);
}

#[test]
fn a_root_that_a_kubelet_would_take_for_a_pod_is_not_created() {
    let mut node = Node::v2();
    node.settings["cgroup_root"] = STRAY.into();
    node.cgroup("unified", STRAY, json!({})).cgroup(
        "unified",
        &format!("{STRAY}/kubepods"),
        json!({}),
    );
    assert_eq!(
        node.live("1.34", "").says("orphaned pod").actions()[0],
        format!("refused mkdir /sys/fs/cgroup{STRAY}")
    );
}

#[test]
fn the_pod_root_is_created_only_where_the_kubelet_cannot() {
    for (node, is_active, creations) in
        [(Node::hybrid(), true, 1), (Node::hybrid(), false, 0), (Node::v1_under("/"), true, 0)]
    {
        let mut node = with_systemd(node);
        node.cgroup("systemd", "/kubepods.slice", json!({})).live["cgroups"]["pod_slice_is_active"] =
            is_active.into();
        assert_eq!(
            node.live("1.34", "").actions(),
            vec!["planned mkdir /sys/fs/cgroup/systemd/kubepods.slice"; creations]
        );
    }
    let mut read_only = Node::v2();
    read_only.mount(3)["flags"]["read_only"] = true.into();
    assert_eq!(verdicts(&read_only, "1.34"), ["cgroup-root error"]);
    assert_eq!(verdicts(&with_systemd(read_only), "1.34"), [""; 0]);
}

#[test]
fn a_stray_goes_if_it_is_empty_and_is_harm_either_way() {
    for (populated, has_children, status) in [
        (Some(false), false, "planned"),
        (Some(true), false, "refused"),
        (Some(false), true, "refused"),
        (None, false, "refused"),
    ] {
        let mut node = Node::v2();
        node.cgroup(
            "unified",
            STRAY,
            json!({"exists": true, "populated": populated, "has_children": has_children}),
        );
        assert_eq!(verdicts(&node, "1.34"), [""; 0]);
        let report = with_systemd(node).live("1.34", "--fail-on harm");
        assert_eq!((report.verdicts(), report.status), (vec!["nested-kubepods harm".into()], 1));
        assert_eq!(report.actions(), [format!("{status} rmdir /sys/fs/cgroup{STRAY}")]);
    }
}

#[test]
fn settings_that_would_make_the_stray_are_harm_and_a_real_pod_root_is_not() {
    for key in ["kubelet_cgroups", "system_cgroups"] {
        let mut node = with_systemd(Node::v2());
        node.settings[key] = "/kubepods.slice/kubelet".into();
        assert_eq!(verdicts(&node, "1.34"), [""; 0]);
        node.settings[key] = format!("{STRAY}/kubelet").into();
        assert_eq!(verdicts(&node, "1.34"), ["nested-kubepods harm"]);
    }
    let mut node = Node::v2();
    node.settings["cgroup_root"] = "/kubepods.slice".into();
    node.cgroup("unified", "/kubepods.slice", json!({"exists": true})).cgroup(
        "unified",
        STRAY,
        json!({"exists": true, "populated": false}),
    );
    let report = node.live("1.34", "");
    assert_eq!(
        (report.verdicts(), report.actions()),
        (vec!["nested-kubepods warning".into()], vec![])
    );
}

#[test]
fn hidden_flags_repair_nothing_and_hold_nothing_back() {
    let mut node = Node::v2();
    node.cgroup("unified", STRAY, json!({"exists": true, "populated": false})).settings =
        "hidden".into();
    let report = node.live("1.34", "--fail-on warning");
    assert_eq!(
        (report.severities("nested-kubepods"), report.actions(), report.status),
        (vec!["unknown"], vec![], 0)
    );
}

#[test]
fn a_missing_controller_comes_with_its_cause() {
    let without = |name| {
        let mut node = Node::hybrid();
        node.mount(Node::real(name))["filesystem"]["kind"] = "tmpfs".into();
        node
    };
    let mut node = without("memory");
    node.live("1.34", "").says("built without it");
    node.live["kernel"]["controllers"]["memory"] = false.into();
    node.live("1.34", "").says("cgroup_enable=memory");
    node.live["kernel"]["cgroup_parameters"] = json!(["cgroup_disable=rdma,memory"]);
    assert_eq!(
        node.live("1.34", "").says("by cgroup_disable=rdma,memory").verdicts(),
        ["cgroup-controllers error"]
    );

    let mut node = without("pids");
    assert_eq!(verdicts(&node, "1.22"), [""; 0]);
    assert_eq!(verdicts(&node, "1.21"), ["cgroup-controllers error"]);
    assert_eq!(
        verdicts(node.in_every_v1("/kubepods", &json!({})), "1.21"),
        ["cgroup-controllers warning"]
    );
}

#[test]
fn on_v2_only_what_blocks_the_kubelet_is_an_error() {
    let top = |facts| Node::v2().cgroup("unified", "/", facts).clone();
    assert_eq!(
        verdicts(&top(json!({"exists": true, "controllers": ["cpu"]})), "1.34"),
        ["cgroup-controllers warning"]
    );
    let mut nothing_enabled = top(json!({"exists": true, "controllers": ["cpu", "memory"]}));
    assert_eq!(verdicts(&nothing_enabled, "1.34"), [""; 0]);
    let occupied = top(json!({"exists": true, "controllers": ALL_V2, "is_occupied": true}));
    assert_eq!(verdicts(&occupied, "1.34"), ["cgroup-controllers error"]);
    nothing_enabled.live["cgroups"]["realtime_processes"] = json!(["multipathd (process 7)"]);
    for (groups, expected) in
        [(json!(true), &["error"][..]), (json!(null), &["unknown"]), (json!(false), &[])]
    {
        nothing_enabled.live["cgroups"]["realtime_groups"] = groups;
        assert_eq!(nothing_enabled.live("1.34", "").severities("cgroup-controllers"), expected);
    }
}

#[test]
fn the_cgroup_version_must_suit_the_kubelet() {
    for (node, setting, version, expected) in [
        (Node::v2(), None, "1.18", &["error"][..]),
        (Node::v2(), Some(true), "1.19", &[]),
        (Node::hybrid(), Some(true), "1.30", &[]),
        (Node::hybrid(), Some(true), "1.31", &["error"]),
        (Node::hybrid(), None, "1.34", &[]),
        (Node::hybrid(), None, "1.35", &["error"]),
        (Node::hybrid(), None, "", &["unknown"]),
        (Node::hybrid(), Some(false), "", &[]),
    ] {
        let mut node = node;
        node.settings["fail_cgroup_v1"] = json!(setting);
        assert_eq!(node.live(version, "").severities("cgroup-version"), expected, "{version}");
    }
}

#[test]
fn the_runtimes_driver_counts_where_the_kubelet_asks_for_it() {
    let mut node = Node::v2();
    node.live["runtime"] = json!({"offered_driver": "systemd", "driver": "systemd"});
    for (version, gate, is_taken) in [
        ("1.27", Some(true), false),
        ("1.28", Some(true), true),
        ("1.30", None, false),
        ("1.31", None, true),
        ("1.33", Some(false), false),
        ("1.34", Some(false), true),
    ] {
        node.settings["driver_from_runtime"] = json!(gate);
        let report = node.live(version, "");
        let pod_root =
            if is_taken { "/sys/fs/cgroup/kubepods.slice" } else { "/sys/fs/cgroup/kubepods" };
        assert_eq!(report.json["cgroups"]["pods"]["unified"], pod_root, "{version}");
        assert_eq!(report.severities("cgroup-driver").is_empty(), is_taken, "{version}");
    }
}

#[test]
fn a_driver_without_systemd_or_against_dockers_stops_the_kubelet() {
    let mut node = with_systemd(Node::hybrid());
    (node.settings["docker_socket"], node.live["runtime"]["docker_driver"]) =
        ("/d".into(), "cgroupfs".into());
    assert_eq!(verdicts(&node, "1.23"), ["cgroup-driver error"]);
    assert_eq!(verdicts(&node, "1.24"), [""; 0]);
    node.live["systemd"] = json!(null);
    assert_eq!(verdicts(&node, "1.24"), ["cgroup-driver error"]);
}

#[test]
fn a_reserved_cgroup_is_read_as_the_kubelet_does_and_made_on_request() {
    let mut node = with_systemd(Node::v2());
    node.cgroup("unified", "/", json!({"exists": true, "controllers": ALL_V2}));
    node.cgroup("unified", "/kube.slice", json!({"exists": true})).cgroup(
        "unified",
        "/kube.slice/kube-reserved.slice",
        json!({}),
    );
    node.settings["reserved"] = json!([{"kind": "kube", "cgroup": "/kube.slice"}]);
    assert_eq!(verdicts(&node, "1.34"), [""; 0]);
    node.settings["reserved"][0]["cgroup"] = "/kube-reserved".into();
    let report = node.live("1.34", "");
    assert_eq!(
        (report.verdicts(), report.actions()),
        (vec!["reserved-cgroups error".into()], vec![])
    );
    report.says("That is how the systemd driver reads");
    assert_eq!(
        node.live("1.34", "--create-reserved").actions()[0],
        "planned start-slice kube-reserved.slice"
    );
    node.cgroup("unified", "/kube.slice/kube-reserved.slice", json!({"exists": true}));
    node.live("1.34", "").says("lacks cpuset, cpu, memory, hugetlb and pids");
}

#[test]
fn a_gate_that_is_not_named_follows_its_stage() {
    let mut node = Node::v2();
    node.live["runtime"] = json!({"offered_driver": "systemd", "driver": "systemd"});
    let driver =
        |node: &Node, version| node.live(version, "").json["kubelet"]["cgroup_driver"].clone();
    (node.settings["all_alpha"], node.settings["all_beta"]) = (true.into(), false.into());
    assert_eq!(
        ["1.27", "1.30", "1.31", "1.34"].map(|version| driver(&node, version)),
        ["cgroupfs", "systemd", "cgroupfs", "systemd"]
    );
    node.settings["driver_from_runtime"] = true.into();
    assert_eq!(driver(&node, "1.31"), "systemd");
}

#[test]
fn with_its_gates_off_an_old_kubelet_needs_no_pids() {
    let mut node = Node::hybrid();
    node.settings["cgroup_root"] = "/k".into();
    node.in_every_v1("/k", &json!({"exists": true}))
        .in_every_v1("/k/kubepods", &json!({"exists": true}));
    node.cgroup("pids", "/k", json!({})).cgroup("hugetlb", "/k", json!({}));
    assert_eq!(node.live("", "").severities("cgroup-root"), ["error"]);
    node.settings["ignores_pids"] = true.into();
    assert_eq!(node.live("", "").severities("cgroup-root"), ["unknown"]);
    assert_eq!(verdicts(&node, "1.17"), [""; 0]);
    node.mount(Node::real("pids"))["filesystem"]["kind"] = "tmpfs".into();
    assert_eq!(verdicts(&node, "1.17"), [""; 0]);
}

#[test]
fn dockershim_may_create_a_reserved_cgroup_around_the_runtimes() {
    let mut node = Node::hybrid();
    node.in_every_v1("/r", &json!({})).settings["reserved"] =
        json!([{"kind": "kube", "cgroup": "/r"}]);
    node.settings["docker_socket"] = "/d".into();
    assert_eq!(verdicts(&node, "1.23"), ["reserved-cgroups error"]);
    node.settings["runtime_cgroups"] = "/r/docker".into();
    assert_eq!(verdicts(&node, "1.23"), ["reserved-cgroups unknown"]);
    assert_eq!(verdicts(&node, "1.24"), ["reserved-cgroups error"]);
    assert_eq!(verdicts(node.in_every_v1("/r", &json!({"exists": true})), "1.23"), [""; 0]);
}

#[test]
fn a_reserved_cgroup_is_no_way_to_make_a_mistyped_root_valid() {
    for root_exists in [false, true] {
        let mut node = v2_without_root("cgroupfs");
        node.cgroup("unified", "/k", json!({"exists": root_exists})).cgroup(
            "unified",
            "/k/r",
            json!({}),
        );
        node.settings["reserved"] = json!([{"kind": "kube", "cgroup": "/k/r"}]);
        let first_action = |node: &Node| {
            node.live("1.34", "--only reserved-cgroups --create-reserved").actions()[0].clone()
        };
        assert_eq!(first_action(&node), "planned mkdir /sys/fs/cgroup/k/r");
        node.live["cgroups"]["other_pod_roots"] = json!(["/kubepods"]);
        assert_eq!(first_action(&node), "refused mkdir /sys/fs/cgroup/k/r");
        node.cgroup("unified", "/k", json!({"exists": true}));
        node.cgroup(
            "unified",
            "/",
            json!({"exists": true, "controllers": ALL_V2, "enabled": ALL_V2}),
        );
        assert_eq!(first_action(&node), "planned mkdir /sys/fs/cgroup/k/r");
    }
}

#[test]
fn each_controller_that_v2_lacks_is_named_with_its_own_cause() {
    let mut node = Node::v2();
    node.cgroup("unified", "/", json!({"exists": true, "controllers": ["cpu", "pids"]}));
    node.live["kernel"]["controllers"]["memory"] = true.into();
    node.live["kernel"]["cgroup_parameters"] = json!(["cgroup_no_v1=all", "cgroup_disable=rdma"]);
    node.live("1.34", "")
        .says("lacks the cgroup controller memory\"")
        .says("memory is not delegated");
    node.settings = "hidden".into();
    assert_eq!(node.live("1.34", "").severities("cgroup-controllers"), ["warning"]);
    node.cgroup("unified", "/", json!({"exists": true, "controllers": ALL_V2}));
    assert_eq!(node.live("1.34", "").severities("cgroup-controllers"), ["unknown"]);
}

#[test]
fn on_v1_only_a_parameter_that_covers_the_controller_is_blamed() {
    let mut node = Node::hybrid();
    node.mount(Node::real("memory"))["filesystem"]["kind"] = "tmpfs".into();
    node.live["kernel"]["controllers"]["memory"] = true.into();
    for (parameter, cause) in [
        ("cgroup_no_v1=all", "turned off"),
        ("cgroup_no_v1=memory", "turned off"),
        ("cgroup_no_v1=rdma", "is not mounted"),
        ("cgroup_disable=all", "is not mounted"),
    ] {
        node.live["kernel"]["cgroup_parameters"] = json!([parameter]);
        node.live("1.34", "").says(cause);
    }
}

#[test]
fn an_occupied_top_that_hands_memory_on_already_stops_nothing() {
    let mut node = Node::v2();
    let facts =
        json!({"exists": true, "controllers": ALL_V2, "enabled": ["memory"], "is_occupied": true});
    assert_eq!(verdicts(node.cgroup("unified", "/", facts), "1.34"), [""; 0]);
}

#[test]
fn a_missing_root_is_blamed_on_the_setting_where_pods_run_elsewhere() {
    let mut node = v2_without_root("systemd");
    node.live("1.34", "")
        .says("/k.slice does not exist\"")
        .says("the driver systemd")
        .says("fix` creates it");
    node.live["cgroups"]["other_pod_roots"] = json!(["/kubepods.slice"]);
    node.live("1.34", "").says("and pods run under /kubepods.slice").says("drain the node first");
}

#[test]
fn a_driver_that_is_guessed_from_the_pods_is_said_to_be() {
    let mut node = Node::v2();
    node.live["runtime"] = json!({"is_silent": true, "has_pods_in_slices": true});
    assert_eq!(verdicts(&node, "1.34"), ["runtime unknown", "cgroup-driver info"]);
    assert_eq!(verdicts(&node, "1.30"), ["runtime unknown"]);
}

#[test]
fn controllers_are_enabled_at_any_time_where_systemd_would_not_undo_it() {
    let enabled_from_a_shell = |driver, has_systemd: bool, enabled: &[&str]| {
        let mut node = v2_without_root(driver);
        node.cgroup(
            "unified",
            "/",
            json!({"exists": true, "controllers": ALL_V2, "enabled": enabled}),
        );
        node.cgroup("unified", "/k", json!({"exists": true})).cgroup(
            "unified",
            "/k.slice",
            json!({"exists": true}),
        );
        node.live["systemd"] = if has_systemd { json!({}) } else { json!(null) };
        node.live("1.34", "").actions()[0].starts_with("planned")
    };
    assert!(enabled_from_a_shell("cgroupfs", true, &[]));
    assert!(enabled_from_a_shell("systemd", false, &[]));
    assert!(enabled_from_a_shell("systemd", true, &["cpuset", "cpu", "memory", "pids"]));
    assert!(!enabled_from_a_shell("systemd", true, &[]));
}

#[test]
fn without_systemd_a_cgroup_is_created_and_a_slice_is_not() {
    for (driver, first) in
        [("cgroupfs", "planned mkdir /sys/fs/cgroup/k"), ("systemd", "refused start-slice k.slice")]
    {
        let mut node = v2_without_root(driver);
        node.live["systemd"] = json!(null);
        assert_eq!(node.live("1.34", "").actions()[0], first);
    }
}

#[test]
fn a_reserved_cgroup_hands_no_controller_on_since_it_is_for_processes() {
    let mut node = Node::v2();
    node.cgroup("unified", "/r", json!({})).settings["reserved"] =
        json!([{"kind": "kube", "cgroup": "/r"}]);
    assert_eq!(
        node.live("1.34", "--create-reserved").actions(),
        ["planned mkdir /sys/fs/cgroup/r"]
    );
}

#[test]
fn cgroups_that_were_not_read_may_hold_a_stray() {
    let mut node = Node::v2();
    node.settings["cgroup_driver"] = "systemd".into();
    assert!(node.live("1.34", "").severities("nested-kubepods").is_empty());
    node.live["cgroups"]["seen"] = json!({});
    assert_eq!(node.live("1.34", "").severities("nested-kubepods"), ["unknown"]);
}
