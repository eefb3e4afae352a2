//! `cgroup-leak`: each leak, and each reason for which one stays.

use serde_json::json;

use crate::support::{CONTAINER, Node, ROOT, ROOTFS, RUN, TOP, ids};

const LEAK: &str = "cgroup-leak";

fn leaked_tree() -> (Node, Vec<u32>) {
    let mut node = Node::hybrid();
    let tmpfs = node.filesystem(RUN, ROOTFS, "tmpfs");
    let mut mounts = node.tree(CONTAINER, tmpfs, ROOTFS);
    mounts.push(tmpfs);
    (node, mounts)
}

fn single(hierarchy: &str, root: &str, point: &str) -> (Node, u32) {
    let mut node = Node::hybrid();
    let leak = node.bind(Node::real(hierarchy), root, ROOT, point);
    (node, leak)
}

fn nest(node: &mut Node, parent: u32, directory: &str) -> u32 {
    node.bind(Node::real("systemd"), CONTAINER, parent, &format!("{directory}/systemd{CONTAINER}"))
}

#[test]
fn a_leaked_tree_goes_whole_and_stops_only_old_kubelets() {
    let (node, mounts) = leaked_tree();
    let old = node.saved("--kubelet-version 1.20");
    assert_eq!((old.severities(LEAK), old.status), (vec!["error"], 1));
    assert_eq!((old.unmounted(), old.actions().len()), (ids(mounts.clone()), 1));
    old.says("container 0123456789ab of pod a-b").says("takes the containers as gone");
    assert_eq!(old.json["cgroups"]["pods"]["systemd"], format!("{ROOTFS}/systemd/kubepods"));
    assert_eq!(old.json["cgroups"]["pods"]["memory"], "/sys/fs/cgroup/memory/kubepods");

    let new = node.saved("--kubelet-version 1.21");
    assert_eq!(
        (new.severities(LEAK), new.status, new.unmounted()),
        (vec!["warning"], 0, ids(mounts))
    );
}

#[test]
fn without_a_version_each_rule_has_its_say() {
    let report = leaked_tree().0.saved("");
    assert_eq!(report.severities(LEAK), ["warning", "unknown"]);
    report.says("kubelets up to 1.20 pick").says("kubelets from 1.21 find the pod root");
    assert_eq!(report.json["cgroups"]["pods"].get("systemd"), None);
}

#[test]
fn with_cgroups_per_qos_off_a_leak_stops_nothing() {
    let report = leaked_tree().0.saved("--kubelet-version 1.17 -- kubelet --cgroups-per-qos=false");
    assert_eq!(
        (report.severities(LEAK), &report.json["cgroups"]["pods"]),
        (vec!["warning"], &json!({}))
    );
}

#[test]
fn an_old_kubelet_sees_only_the_first_duplicate_and_on_pure_v1_none() {
    let (mut node, _) = single("memory", "/", "/mnt/a-whole-copy");
    nest(&mut node, Node::real("systemd"), "/sys/fs/cgroup");
    assert_eq!(node.saved("--kubelet-version 1.17").severities(LEAK), ["warning", "info"]);

    let mut node = Node::v1_under("/");
    nest(&mut node, Node::real("systemd"), "/sys/fs/cgroup");
    assert_eq!(node.container_runs(false).live("1.17", "").severities(LEAK), ["warning"]);
}

#[test]
fn a_short_path_stops_a_new_kubelet_whatever_cgroup_it_shows() {
    let (node, leak) = single("memory", "/system.slice", "/mnt/m");
    let report = node.live("1.34", "");
    assert_eq!((report.severities(LEAK), report.unmounted()), (vec!["error"], ids([leak])));

    // The same length as the real one, which comes first; and a hierarchy that is not validated.
    for (hierarchy, point) in [("memory", "/mnt/aaaaaaaaaaaaaaaa"), ("rdma", "/mnt/m")] {
        let report = single(hierarchy, "/system.slice", point).0.live("1.34", "");
        assert_eq!((report.severities(LEAK), report.unmounted()), (vec!["info"], ids([])));
    }
}

#[test]
fn what_rests_on_hidden_flags_or_an_unknown_version_stays() {
    let (mut node, _) = single("memory", "/system.slice", "/mnt/a-path-that-is-a-long-one");
    let report = node.live("", "");
    assert_eq!((report.severities(LEAK), report.unmounted()), (vec!["unknown"], ids([])));
    node.settings["cgroups_per_qos"] = false.into();
    assert_eq!(node.live("1.17", "").severities(LEAK), ["info"]);
    node.settings = "a wrapper hides them".into();
    let report = node.live("1.17", "");
    assert_eq!((report.severities(LEAK), report.unmounted()), (vec!["unknown"], ids([])));
}

#[test]
fn a_leak_with_processes_goes_only_if_it_may_be_picked() {
    let (mut node, mounts) = leaked_tree();
    node.container_runs(true);
    assert_eq!(node.live("1.17", "").unmounted(), ids(mounts.clone()));
    assert_eq!(node.live("1.34", "").says("still has processes").unmounted(), ids([]));
    assert_eq!(node.live("", "").unmounted(), ids([]));
    assert_eq!(
        node.container_runs(false).live("1.34", "").says("has ended").unmounted(),
        ids(mounts)
    );
}

#[test]
fn a_live_leak_that_the_runtime_takes_for_the_real_mount_goes() {
    let mut node = Node::hybrid();
    let real = Node::real("memory");
    let on_top = node.bind(real, CONTAINER, real, "/sys/fs/cgroup/memory");
    node.live["memberships"]["memory"] = json!(["/system.slice"]);
    assert_eq!(node.container_runs(true).live("1.34", "").unmounted(), ids([on_top]));
    assert_eq!(node.saved("").unmounted(), ids([on_top]));
    node.live["memberships"]["memory"] = json!([CONTAINER]);
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
}

#[test]
fn a_deleted_cgroup_is_a_leak_whatever_its_name() {
    let (node, leak) = single("rdma", "/old//deleted", "/mnt/a-path-that-is-a-long-one");
    assert_eq!(node.saved("").unmounted(), ids([leak]));
    let (mut node, leak) = single("rdma", "/old", "/mnt/a-path-that-is-a-long-one");
    assert_eq!(node.cgroup("rdma", "/old", json!({})).live("1.34", "").unmounted(), ids([leak]));
}

#[test]
fn a_running_kubelet_keeps_what_it_may_have_picked() {
    let (mut node, long) = single("memory", CONTAINER, "/mnt/a-path-that-is-a-long-one");
    node.bind(Node::real("cpuset"), CONTAINER, ROOT, "/mnt/short");
    node.container_runs(false).live["running_kubelet"] =
        json!({"pid": 9, "is_installed_binary": true});
    assert_eq!(
        node.live("1.34", "").says("Restarting the kubelet clears it").unmounted(),
        ids([long])
    );
    assert_eq!(node.live("1.17", "").unmounted(), ids([]));
    node.live["running_kubelet"]["is_installed_binary"] = false.into();
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
    (node.live["running_kubelet"], node.live["role"]) = (json!(null), "periodic".into());
    assert_eq!(node.live("1.34", "").unmounted(), ids([long]));
}

#[test]
fn a_nested_leak_takes_its_copies_along_in_peers_and_slaves() {
    let mut node = Node::hybrid();
    let mut leaks = vec![nest(&mut node, Node::real("systemd"), "/sys/fs/cgroup")];
    let group = Node::real("systemd");
    for (directory, shared, master) in [
        ("/peer", Some(group), None),
        ("/slave", None, Some(group)),
        ("/both", Some(99), Some(group)),
        ("/both-too", Some(99), Some(group)),
        ("/far", None, Some(99)),
    ] {
        let copy = node.bind(group, "/", ROOT, &format!("{directory}/systemd"));
        (node.mount(copy)["shared"], node.mount(copy)["master"]) = (json!(shared), json!(master));
        leaks.push(nest(&mut node, copy, directory));
    }
    // The last line goes first, so put the source of the propagation there.
    let peer = node.bind(group, "/", ROOT, "/last/systemd");
    leaks.push(nest(&mut node, peer, "/last"));
    let report = node.saved("");
    assert_eq!((report.unmounted(), report.actions().len()), (ids(leaks), 1));
}

#[test]
fn an_unmount_that_would_reach_a_real_mount_is_refused() {
    let mut node = Node::hybrid();
    let copy = node.bind(TOP, "/", RUN, "/run/copy");
    node.bind(Node::real("memory"), CONTAINER, copy, "/run/copy/memory");
    node.filesystem(copy, "/run/copy/other", "tmpfs");
    let report = node.saved("");
    assert_eq!(report.actions(), ["refused unmount /run/copy/memory"]);
    report.says("/sys/fs/cgroup/memory would go with it");
}

#[test]
fn stacked_leaks_go_and_one_under_something_else_stays() {
    let (mut node, lower) = single("memory", CONTAINER, "/mnt/leak");
    node.mount(lower)["shared"] = json!(null);
    let upper = node.bind(Node::real("pids"), CONTAINER, lower, "/mnt/leak");
    assert_eq!(node.saved("").unmounted(), ids([lower, upper]));
    node.filesystem(ROOT, "/mnt", "ext4");
    assert_eq!(node.saved("").says("another mount covers it").unmounted(), ids([]));
}

#[test]
fn one_leak_takes_neither_its_neighbours_nor_their_tmpfs() {
    let mut node = Node::hybrid();
    let tmpfs = node.filesystem(ROOT, "/mnt/hierarchies-of-mine", "tmpfs");
    let leak = node.bind(Node::real("pids"), CONTAINER, tmpfs, "/mnt/hierarchies-of-mine/pids");
    assert_eq!(node.saved("").unmounted(), ids([leak]));
    let copy = node.bind(Node::real("memory"), "/", tmpfs, "/mnt/hierarchies-of-mine/memory");
    assert_eq!(node.saved("").unmounted(), ids([leak]));
    let second =
        node.bind(Node::real("cpuset"), CONTAINER, tmpfs, "/mnt/hierarchies-of-mine/cpuset");
    assert_eq!(node.saved("").unmounted(), ids([leak, copy, second]));
}

#[test]
fn whole_copies_go_only_when_asked() {
    let mut node = Node::hybrid();
    let tmpfs = node.bind(TOP, "/", ROOT, "/tmp/cg");
    let mut mounts = node.tree("/", tmpfs, "/tmp/cg");
    mounts.push(tmpfs);
    assert_eq!(node.saved("--kubelet-version 1.34").severities(LEAK), ["info"]);
    assert_eq!(node.saved("--unmount-copies").unmounted(), ids(mounts));
}

#[test]
fn nothing_is_unmounted_that_is_kept_or_seen_in_part_or_from_a_sandbox() {
    let (mut node, mounts) = leaked_tree();
    assert_eq!(node.saved("--keep /run/containerd").says("--keep").unmounted(), ids([]));
    assert_eq!(node.saved("--keep /run/container").unmounted(), ids(mounts));
    node.container_runs(false).live["sandboxed"] = true.into();
    assert_eq!(node.live("1.17", "").says("PrivateTmp").unmounted(), ids([]));
    (node.live["sandboxed"], node.live["incomplete"]) = (false.into(), "time ran out".into());
    assert_eq!(node.live("1.17", "").says("time ran out").unmounted(), ids([]));
}

#[test]
fn a_table_gives_the_same_plan_however_it_was_mangled() {
    let (node, mounts) = leaked_tree();
    let table = node.mountinfo();
    let grepped: String =
        table.split_inclusive('\n').filter(|line| line.contains("cgroup")).collect();
    for text in [
        grepped.into_bytes(),
        table.repeat(2).into_bytes(),
        format!("2 1 0:77 / /an-id-that-is-reused rw - tmpfs t rw\n{table}").into_bytes(),
        format!("$ cat /proc/1/mountinfo\n\n{table}$ ").replace('\n', "\r\n").into_bytes(),
        table.replace(" x ", "  ").into_bytes(),
        [table.as_bytes(), b"2 77 0:77 / /\xff\\012 rw - tmpfs \xfe rw\n"].concat(),
    ] {
        let report = crate::support::Report::of("--mountinfo", &text, "--kubelet-version 1.17");
        assert_eq!(
            (report.unmounted(), report.verdicts()),
            (ids(mounts.clone()), node.saved("--kubelet-version 1.17").verdicts())
        );
    }
}

#[test]
fn a_live_leak_on_a_hierarchys_first_line_goes_where_a_runtime_reads_that() {
    let listed_first = |mut node: Node, real: u32| {
        let standard = node.mount(real)["point"].as_str().unwrap().to_owned();
        let parent = node.mount(real)["parent_id"].as_u64().unwrap() as u32;
        node.bind(real, "/", parent, &standard);
        let leak = node.mount(real);
        (leak["root"], leak["parent_id"]) = (CONTAINER.into(), ROOT.into());
        leak["point"] = "/mnt/a-path-that-is-a-very-long-one".into();
        node.container_runs(true).live("1.34", "").unmounted()
    };
    assert_eq!(listed_first(Node::hybrid(), Node::real("memory")), ids([Node::real("memory")]));
    // Nothing picks among the mounts of cgroup2, on either layout.
    assert_eq!(listed_first(Node::hybrid(), TOP + 8), ids([]));
}

#[test]
fn what_covers_the_real_mount_is_in_use_even_where_no_kubelet_picks() {
    let mut node = Node::hybrid();
    let on_top = node.bind(TOP + 8, CONTAINER, TOP + 8, "/sys/fs/cgroup/unified");
    node.live["memberships"]["unified"] = json!(["/system.slice"]);
    assert_eq!(node.live("1.34", "").unmounted(), ids([on_top]));
    node.live["running_kubelet"] = json!({"pid": 9, "is_installed_binary": true});
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
}

#[test]
fn a_view_of_one_cgroup_is_no_copy_to_unmount() {
    let (node, _) = single("memory", "/system.slice", "/mnt/a-path-that-is-a-long-one");
    let report = node.saved("--kubelet-version 1.34 --unmount-copies");
    assert_eq!(report.says("shows the cgroup /system.slice").unmounted(), ids([]));
}

#[test]
fn a_copy_that_stays_is_not_taken_along_by_a_leak_beside_it() {
    let mut node = Node::hybrid();
    let directory = "/mnt/a-long-path/sys/fs/cgroup";
    let tmpfs = node.filesystem(ROOT, directory, "tmpfs");
    let leak = node.bind(Node::real("pids"), CONTAINER, tmpfs, &format!("{directory}/pids"));
    node.bind(Node::real("memory"), "/", tmpfs, &format!("{directory}/mine"));
    assert_eq!(node.saved("--kubelet-version 1.34").unmounted(), ids([leak]));
}

#[test]
fn a_directory_goes_whole_only_if_half_of_it_has_leaked() {
    let mut node = Node::hybrid();
    let directory = "/mnt/hierarchies-of-mine";
    let mut add = |name: &str, root| {
        node.bind(Node::real(name), root, ROOT, &format!("{directory}/{name}"));
        node.saved("--kubelet-version 1.34").unmounted().len()
    };
    let steps = [
        ("pids", CONTAINER),
        ("cpuset", CONTAINER),
        ("memory", "/"),
        ("rdma", "/"),
        ("hugetlb", "/"),
        ("systemd", CONTAINER),
    ];
    assert_eq!(steps.map(|(name, root)| add(name, root)), [1, 2, 3, 4, 2, 6]);
}

#[test]
fn a_tree_of_copies_goes_whole_or_not_at_all() {
    let mut node = Node::hybrid();
    let copies = node.tree("/", ROOT, "/tmp/cg");
    node.saved("--kubelet-version 1.34")
        .says("7 mounts under /tmp/cg;")
        .says("left alone, at /tmp/cg: ");
    let report = node.saved("--kubelet-version 1.34 --unmount-copies");
    assert_eq!(report.says("7 copied cgroup mounts").unmounted(), ids(copies));
}

#[test]
fn the_leak_that_stops_the_kubelet_is_reported_and_unmounted_first() {
    let (mut node, _) = single("memory", CONTAINER, "/m");
    node.bind(Node::real("pids"), CONTAINER, ROOT, "/mnt/a-path-that-is-a-long-one");
    node.bind(Node::real("pids"), CONTAINER, ROOT, "/mnt/another-that-is-a-long-one");
    let report = node.saved("--kubelet-version 1.34");
    assert_eq!(report.severities(LEAK), ["error", "warning"]);
    assert_eq!(report.actions()[0], "planned unmount /m");
    report.says("2 leaked cgroup mounts, at /mnt/a-path-that-is-a-long-one and elsewhere");
}

#[test]
fn a_copy_that_is_covered_misleads_the_kubelet_that_picks_it() {
    let (mut node, copy) = single("memory", "/", "/mnt/m");
    node.filesystem(copy, "/mnt/m", "tmpfs");
    let report = node.live("1.34", "");
    assert_eq!(report.says("another mount covers").severities(LEAK), ["error"]);
    assert_eq!(report.actions(), ["refused unmount /mnt/m"]);
}

#[test]
fn the_cgroup_that_the_node_lives_in_is_no_containers() {
    let (mut node, leak) = single("memory", CONTAINER, "/mnt/a-path-that-is-a-long-one");
    assert_eq!(node.container_runs(false).live("1.34", "").unmounted(), ids([leak]));
    node.live["memberships"]["memory"] = json!([format!("{CONTAINER}/init.scope")]);
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
}

#[test]
fn of_mounts_outside_the_standard_place_the_widest_visible_one_is_real() {
    let mut node = Node::v1_under("/");
    let first = Node::real("memory");
    (node.mount(first)["point"], node.mount(first)["parent_id"]) =
        ("/old/cgroup/memory".into(), ROOT.into());
    node.filesystem(ROOT, "/old", "tmpfs");
    let leak = node.bind(first, CONTAINER, ROOT, "/mnt/a-path-that-is-a-long-one");
    node.bind(first, "/", ROOT, "/cgroup/memory");
    let report = node.saved("--kubelet-version 1.34");
    assert_eq!((report.unmounted(), report.status), (ids([leak]), 0));
    report.says("on /old/cgroup/memory shows a hierarchy that another mount covers");
}

#[test]
fn a_live_leak_behind_the_end_of_an_old_kubelets_scan_stays() {
    let mut node = Node::v1_under("/");
    node.bind(Node::real("memory"), CONTAINER, ROOT, "/mnt/m");
    assert_eq!(node.container_runs(true).live("1.17", "").unmounted(), ids([]));
}

#[test]
fn a_leak_on_top_of_the_copy_that_the_kubelet_picks_is_the_culprit() {
    let (mut node, copy) = single("memory", "/", "/mnt/m");
    node.mount(copy)["shared"] = json!(null);
    let leak = node.bind(Node::real("pids"), CONTAINER, copy, "/mnt/m");
    node.bind(Node::real("pids"), "/", ROOT, "/p");
    let report = node.saved("--kubelet-version 1.34");
    assert_eq!(report.severities(LEAK), ["error", "warning", "info"]);
    assert_eq!(report.json["actions"][0]["mount_ids"], json!([leak]));
    assert!(report.json["findings"][0]["details"][0].as_str().unwrap().contains("of pod a-b"));
}

#[test]
fn a_copy_that_went_with_its_tree_does_not_go_again_with_its_original() {
    let (mut node, mut mounts) = leaked_tree();
    let in_the_tree = mounts[0];
    mounts.push(node.bind(
        Node::real("systemd"),
        &format!("{CONTAINER}/x"),
        in_the_tree,
        &format!("{ROOTFS}/systemd/x"),
    ));
    mounts.push(node.bind(
        Node::real("systemd"),
        &format!("{CONTAINER}/x"),
        Node::real("systemd"),
        &format!("/sys/fs/cgroup/systemd{CONTAINER}/x"),
    ));
    assert_eq!(node.saved("--kubelet-version 1.34").unmounted(), ids(mounts));
}

#[test]
fn any_cgroup_bound_inside_the_tree_goes_if_it_stops_the_kubelet() {
    let mut node = Node::hybrid();
    let real = Node::real("memory");
    let nested = node.bind(real, "/jobs", real, "/sys/fs/cgroup/memory/jobs");
    assert_eq!(node.live("1.17", "").unmounted(), ids([nested]));
    assert_eq!(node.live("1.34", "").unmounted(), ids([]));
}

#[test]
fn one_leak_in_a_directory_called_cgroup_takes_no_whole_copy_along() {
    let mut node = Node::hybrid();
    for name in ["memory", "pids"] {
        node.bind(Node::real(name), "/", ROOT, &format!("/srv/monitoring/cgroup/{name}"));
    }
    let leak = node.bind(Node::real("cpuset"), CONTAINER, ROOT, "/srv/monitoring/cgroup/cpuset");
    assert_eq!(node.saved("--kubelet-version 1.34").unmounted(), ids([leak]));
}
