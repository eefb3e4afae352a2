//! The checks of mounts other than cgroups, and of scopes.

use serde_json::json;

use crate::support::{Node, ROOT, RUN, Report, ids};

const VOLUME: &str = "/var/lib/kubelet/pods/a-b/volumes/kubernetes.io~secret/token";
const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

/// The doubling stack, with five other layers beneath one half. Returns the layers that are spare.
fn doubled(depth: usize) -> (Node, Vec<u32>) {
    let mut node = Node::v2();
    let token = node.filesystem(ROOT, VOLUME, "tmpfs");
    let others = (0..5).fold(RUN, |below, _| node.filesystem(below, ACCOUNT, "tmpfs"));
    let mut spare = node.pile(token, "/", token, VOLUME, depth - 1);
    spare.extend(&node.pile(token, "/", others, ACCOUNT, depth)[1..]);
    (node, spare)
}

#[test]
fn one_unmount_collapses_both_halves_and_the_pod_is_named() {
    let (mut node, spare) = doubled(16);
    node.live["pod_names"] = json!({"a-b": "default/crasher"});
    let report = node.live("1.34", "");
    assert_eq!((report.unmounted(), report.actions().len()), (ids(spare), 1));
    assert_eq!(report.verdicts(), ["mount-stack warning"]);
    report
        .says("21 mounts are stacked")
        .says("pod default/crasher (a-b)")
        .says("doubles")
        .says("kubelet-guard.timer");
    assert_eq!(report.json["mounts"]["deepest_stack"], 21);
}

#[test]
fn a_shallow_stack_is_quiet_unless_it_was_left_half_done() {
    let (mut node, spare) = doubled(15);
    assert!(node.live("1.34", "").verdicts().is_empty());
    assert_eq!(node.live("1.34", "--stack-depth 15").unmounted(), ids(spare.clone()));
    node.live["unfinished_stacks"] = json!([VOLUME]);
    assert_eq!(node.live("1.34", "").unmounted(), ids(spare));
}

#[test]
fn a_stack_of_strangers_goes_one_layer_at_a_time() {
    let mut node = Node::v2();
    let layers = node.pile(RUN, "/socket", ROOT, "/mnt/socket", 20);
    layers.iter().for_each(|&layer| node.mount(layer)["shared"] = (100 + layer).into());
    let report = node.saved("");
    assert_eq!((report.unmounted(), report.actions().len()), (ids(layers[1..].to_vec()), 19));
    report.says("mounts it at each start");
}

#[test]
fn a_different_layer_on_top_keeps_the_stack() {
    let (mut node, spare) = doubled(16);
    node.filesystem(spare[spare.len() - 1], ACCOUNT, "tmpfs");
    assert_eq!(node.saved("").says("it is no duplicate").unmounted(), ids([]));
}

#[test]
fn mounts_that_an_old_kernel_put_side_by_side_stay() {
    let mut node = Node::v2();
    let layers = node.pile(RUN, "/socket", ROOT, "/mnt/socket", 20);
    layers.iter().for_each(|&layer| node.mount(layer)["shared"] = json!(null));
    assert_eq!(node.live("1.34", "").unmounted().len(), 19);
    node.mount(layers[19])["parent_id"] = layers[17].into();
    assert_eq!(node.live("1.34", "").says("side by side").unmounted(), ids([]));
}

#[test]
fn a_read_only_top_is_not_traded_for_a_writable_layer() {
    let (mut node, spare) = doubled(16);
    node.mount(spare[spare.len() - 1])["flags"]["read_only"] = true.into();
    assert_eq!(node.live("1.34", "").says("other options").unmounted(), ids([]));
}

#[test]
fn a_read_only_layer_may_go_from_under_a_top_that_stays() {
    let (mut node, spare) = doubled(16);
    let top_of_the_volume = spare[14];
    node.mount(top_of_the_volume)["flags"]["read_only"] = true.into();
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
    // Private, or the cover would lie on its peers too.
    node.mount(top_of_the_volume)["shared"] = json!(null);
    let cover = node.filesystem(top_of_the_volume, VOLUME, "tmpfs");
    let unmounted = node.live("1.34", "").unmounted();
    assert!(unmounted.contains(&top_of_the_volume) && !unmounted.contains(&cover));
}

#[test]
fn a_bind_keeps_its_last_layer_unless_the_very_same_directory_is_beneath() {
    let mut node = Node::v2();
    let mut spare = node.pile(ROOT, "/source", ROOT, "/source", 16);
    assert_eq!(node.saved("").unmounted(), ids(spare.clone()));
    spare.extend(&node.pile(ROOT, "/source", ROOT, "/target", 17)[1..]);
    assert_eq!(node.saved("").unmounted(), ids(spare));
    node.filesystem(ROOT, "/source/hidden", "tmpfs");
    assert_eq!(node.saved("").unmounted(), ids([]));
}

#[test]
fn every_flag_of_the_top_layer_is_part_of_what_a_path_shows() {
    let table = |top: &str| {
        let layer = |id: u32| format!("{id} {} 0:9 / /mnt rw - tmpfs t rw\n", id - 1);
        let lower: String = (2..20).map(layer).collect();
        format!("1 0 8:1 / / rw - ext4 d rw\n{lower}20 19 0:9 / /mnt {top} - tmpfs t rw\n")
    };
    let unmounted = |top| Report::of("--mountinfo", table(top).as_bytes(), "").unmounted().len();
    assert_eq!(unmounted("rw"), 18);
    for top in [
        "rw,nosymfollow",
        "rw,idmapped",
        "rw,noatime",
        "rw,tomorrows",
        "rw shared:5",
        "rw master:5",
        "rw unbindable",
    ] {
        assert_eq!(unmounted(top), 0, "{top}");
    }
}

#[test]
fn layers_with_mounts_inside_go_while_the_one_beneath_has_the_same() {
    let mut node = Node::v2();
    let disk = node.filesystem(ROOT, "/var/lib/kubelet", "xfs");
    let volume = node.filesystem(disk, VOLUME, "tmpfs");
    let layers = node.pile(disk, "/", disk, "/var/lib/kubelet", 16);
    let inside: Vec<_> =
        layers.iter().map(|&layer| node.bind(volume, "/", layer, VOLUME)).collect();
    assert_eq!(node.saved("").unmounted(), ids([layers.clone(), inside.clone()].concat()));

    let mut stranger = node.clone();
    stranger.mount(layers[15])["shared"] = 999.into();
    assert_eq!(stranger.saved("").says("no peer of the layer beneath").unmounted(), ids([]));
    node.mount(inside[14])["root"] = "/other".into();
    assert_eq!(node.saved("").says("other mounts inside").unmounted(), ids([]));
}

#[test]
fn a_containers_own_mount_on_the_stack_keeps_it() {
    let (mut node, spare) = doubled(16);
    let group = node.mount(spare[0])["shared"].clone();
    let mut with_master = |master: serde_json::Value| {
        let foreign = json!({"pid": 42, "point": ACCOUNT, "on_device": [0, group], "on_directory": "/", "parent_master": master});
        node.live["foreign_mounts"] = json!({"Ok": [foreign]});
        node.live("1.34", "").unmounted()
    };
    assert_eq!(with_master(group.clone()), ids([]));
    assert_eq!(with_master(999.into()), ids([]));
    assert_eq!(with_master(RUN.into()), ids(spare.clone()));
    assert_eq!(with_master(json!(null)), ids(spare));
    node.live["foreign_mounts"] = json!({"Err": "time ran out"});
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
}

#[test]
fn a_table_that_is_cut_short_names_the_stack_and_the_command() {
    let (mut node, _) = doubled(16);
    node.live["incomplete"] = "time ran out".into();
    let report = node.live("1.34", "");
    assert_eq!((report.unmounted(), report.status), (ids([]), 0));
    report.says("at least 21 mounts").says("fix --only mount-stack --timeout 0");
}

#[test]
fn a_crowded_table_names_what_fills_it() {
    let mut node = Node::v2();
    for pod in 0..72 {
        node.filesystem(RUN, &format!("/run/netns/{pod}"), "nsfs");
    }
    node.live["kernel"]["mount_max"] = 101.into();
    assert!(node.live("1.34", "").verdicts().is_empty());
    node.live["kernel"]["mount_max"] = 100.into();
    assert_eq!(
        node.live("1.34", "").says(r#"["72 at or below /run/netns"]"#).verdicts(),
        ["mount-count warning"]
    );
}

#[test]
fn what_fills_a_large_table_is_counted_exactly() {
    let mut node = Node::v2();
    for pod in 0..10_001 {
        node.filesystem(RUN, &format!("/run/netns/{pod}"), "nsfs");
    }
    node.filesystem(RUN, "/run/netns-other", "tmpfs");
    node.live["kernel"]["mount_max"] = 11_000.into();
    node.live("1.34", "").says(r#"["10001 at or below /run/netns"]"#);
}

#[test]
fn a_directory_is_not_blamed_for_one_below_it() {
    let mut node = Node::v2();
    for pod in 0..20 {
        node.filesystem(RUN, &format!("/run/a/b/{pod}"), "tmpfs");
        node.filesystem(RUN, &format!("/run/a/c/{pod}"), "tmpfs");
    }
    node.filesystem(RUN, "/run/a/other", "tmpfs");
    node.live["kernel"]["mount_max"] = 50.into();
    node.live("1.34", "").says(r#"["20 at or below /run/a/b","20 at or below /run/a/c"]"#);
}

#[test]
fn mounts_on_a_directory_count_for_it_and_not_for_the_one_below() {
    let mut node = Node::v2();
    for pod in 0..20 {
        node.filesystem(RUN, &format!("/run/a/b/c/{pod}"), "tmpfs");
        node.filesystem(RUN, "/run/a/b", "tmpfs");
    }
    node.live["kernel"]["mount_max"] = 50.into();
    node.live("1.34", "").says(r#"["40 at or below /run/a/b","20 at or below /run/a/b/c"]"#);
}

#[test]
fn a_line_with_too_many_or_too_few_fields_stops_the_kubelet() {
    for (fields, cause) in [(5, "source is empty"), (7, "white space")] {
        let mut node = Node::v2();
        node.mount(RUN)["fields"] = fields.into();
        assert_eq!(node.live("1.34", "").says(cause).verdicts(), ["mount-table error"]);
    }
}

#[test]
fn a_private_root_directory_is_a_fault_only_where_the_kubelet_cannot_mend_it() {
    let mut node = Node::v2();
    let disk = node.filesystem(ROOT, "/var/lib", "xfs");
    let verdicts = |node: &Node| node.live("1.34", "").verdicts();
    node.live["runtime"]["in_other_mount_namespace"] = true.into();
    assert!(verdicts(&node).is_empty());
    node.mount(disk)["shared"] = json!(null);
    assert_eq!(verdicts(&node), ["mount-propagation warning"]);
    node.live["runtime"]["in_other_mount_namespace"] = false.into();
    assert!(verdicts(&node).is_empty());
    node.mount(disk)["flags"]["unbindable"] = true.into();
    assert_eq!(verdicts(&node), ["mount-propagation error"]);
    (node.settings["root_dir"], node.live["real_root_dir"]) =
        ("/link".into(), "/var/lib/kubelet".into());
    assert_eq!(verdicts(&node), ["mount-propagation warning"]);
}

#[test]
fn a_dead_volume_is_only_reported() {
    let mut node = Node::v2();
    node.live["dead_mounts"] =
        json!([{"point": VOLUME, "kind": "nfs4", "symptom": "it does not answer"}]);
    let report = node.live("1.34", "");
    assert_eq!(
        (report.says("pod a-b").verdicts(), report.actions()),
        (vec!["dead-mounts warning".into()], vec![])
    );
}

#[test]
fn only_scopes_without_a_process_are_cleared() {
    let mut node = Node::v2();
    let scope =
        |unit, failed, populated| json!({"unit": unit, "failed": failed, "populated": populated});
    node.live["systemd"]["scopes"] = json!([
        scope("a.scope", false, false),
        scope("b.scope", true, false),
        scope("c.scope", false, true),
        scope("d.scope", true, true)
    ]);
    assert_eq!(node.live("1.34", "").json["actions"][0]["units"], json!(["a.scope", "b.scope"]));
}

#[test]
fn names_by_process_id_are_a_fault_only_without_the_link() {
    let by_pid = json!([{"unit": "run-123.scope", "failed": false, "populated": true}]);
    for (systemd, warnings) in [
        (json!({"release": 227}), 1),
        (json!({"release": 228}), 0),
        (json!({"scopes": by_pid}), 1),
        (json!({"release": 219, "link_is_in_effect": true}), 0),
    ] {
        let mut node = Node::v2();
        node.live["systemd"] = systemd;
        assert_eq!(node.live("1.34", "").severities("scope-names"), vec!["warning"; warnings]);
    }
}
