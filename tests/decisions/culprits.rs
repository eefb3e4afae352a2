//! Who is named for a mount stack or a disk that stays open, and what they are advised.

use serde_json::{Value, json};

use crate::support::{Node, ROOT, RUN, Report};

const TOKEN: &str = "/var/lib/kubelet/pods/a/volumes/kubernetes.io~projected/token";
const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";
const KUBELET: &str = "/var/lib/kubelet";
const PODS: &str = "/var/lib/kubelet/pods";

/// Each volume is its host path, its container path and its propagation.
fn container(uid: &str, volumes: &[[&str; 3]]) -> Value {
    let volume = |[host, container, propagation]: &[&str; 3]| json!({"host_path": host, "container_path": container, "propagation": propagation});
    let pod = json!({"namespace": "shop", "name": format!("pod-{uid}"), "uid": uid});
    json!({"name": "main", "pod": pod, "volumes": Vec::from_iter(volumes.iter().map(volume))})
}

fn judge(node: &mut Node, containers: &[Value]) -> Report {
    node.live["containers"] = json!({"Ok": containers});
    node.live("1.34", "--only mount-stack")
}

fn stacked_token() -> Node {
    let mut node = Node::v2();
    let token = node.filesystem(ROOT, TOKEN, "tmpfs");
    node.pile(token, "/", token, TOKEN, 15);
    node.pile(token, "/", RUN, ACCOUNT, 16);
    node
}

#[test]
fn the_container_whose_volumes_overlap_is_named_with_both() {
    let in_var = &format!("/var{ACCOUNT}");
    let offender =
        container("a", &[["/var/run", "/run", "Bidirectional"], [TOKEN, in_var, "None"]]);
    let watcher = container("b", &[["/run", "/run", "HostToContainer"], ["/b", in_var, "None"]]);
    let elsewhere =
        container("c", &[["/run", "/host/run", "Bidirectional"], ["/c", in_var, "None"]]);
    let report = judge(&mut stacked_token(), &[watcher, offender.clone(), elsewhere]);
    let expected = json!([{"role": "culprit", "namespace": "shop", "name": "pod-a", "uid": "a",
        "container": "main", "volumes": offender["volumes"]}]);
    assert_eq!(report.json["findings"][0]["pods"], expected);
    report.says(", by pod shop/pod-a (a)").says("automountServiceAccountToken");
}

#[test]
fn so_is_one_whose_image_has_a_link_of_its_own() {
    let linked = ACCOUNT.replace("/run", "/opt/link");
    let offender = container("a", &[["/run", "/run", "Bidirectional"], [TOKEN, &linked, "None"]]);
    assert_eq!(judge(&mut stacked_token(), &[offender]).pods(), ["culprit a"]);
}

#[test]
fn without_the_runtime_the_volumes_pod_is_named_as_no_more_than_that() {
    let mut node = stacked_token();
    assert_eq!(node.saved("").says("Which is not known").pods(), ["source a"]);
    assert_eq!(judge(&mut node, &[]).says("since been removed").pods(), ["source a"]);
}

#[test]
fn a_plugin_keeps_bidirectional_and_drops_the_inner_mount_wherever_the_directory_is() {
    for (real, root) in [(KUBELET, PODS), ("/data/kubelet", "/data/kubelet/pods")] {
        let mut node = Node::v2();
        node.live["real_root_dir"] = real.into();
        node.pile(ROOT, root, ROOT, &format!("{real}/pods"), 31);
        let outer = [KUBELET, KUBELET, "Bidirectional"];
        let offender = container("a", &[outer, [PODS, PODS, "Bidirectional"]]);
        let healthy = container("b", &[outer, [PODS, "/pods", "Bidirectional"]]);
        let report = judge(&mut node, &[offender, healthy]);
        assert_eq!(
            report.says("Drop the volumeMount on /var/lib/kubelet/pods").pods(),
            ["culprit a"]
        );
        assert!(!report.json.to_string().contains("HostToContainer"));
    }
}

#[test]
fn a_mount_that_the_runtime_adds_counts_as_a_volume() {
    let mut node = Node::v2();
    let shm = node.filesystem(RUN, "/run/sandbox/shm", "tmpfs");
    node.pile(shm, "/", ROOT, "/dev/shm", 16);
    let report = judge(&mut node, &[container("a", &[["/dev", "/dev", "Bidirectional"]])]);
    assert_eq!(report.says("/dev/shm inside the Bidirectional volume /dev").pods(), ["culprit a"]);
}

#[test]
fn a_driver_or_a_script_that_binds_again_is_no_pods_fault() {
    let plugin = [container("p", &[[KUBELET, KUBELET, "Bidirectional"]])];
    let mut node = Node::v2();
    for uid in ["a", "b"] {
        node.pile(
            RUN,
            "/sockets",
            ROOT,
            &format!("{PODS}/{uid}/volumes/kubernetes.io~csi/api/mount"),
            16,
        );
    }
    assert!(judge(&mut node, &plugin).says("by a volume driver").pods().is_empty());
    assert!(node.saved("").says("NodePublishVolume").pods().is_empty());

    let mut node = Node::v2();
    node.pile(ROOT, KUBELET, ROOT, KUBELET, 31);
    assert!(judge(&mut node, &plugin).says("mountpoint -q").pods().is_empty());
}

#[test]
fn without_the_runtime_neither_a_driver_nor_a_container_is_blamed_on_a_guess() {
    let mut node = Node::v2();
    let path = format!("{PODS}/a/volumes/kubernetes.io~csi/data/mount");
    let volume = node.filesystem(ROOT, &path, "ext4");
    node.pile(volume, "/", volume, &path, 15);
    node.pile(volume, "/", RUN, "/run/data", 16);
    assert!(!node.saved("").says("Which is not known").json.to_string().contains("driver that"));

    let mut node = Node::v2();
    node.pile(RUN, "/file", ROOT, &format!("{PODS}/a/volume-subpaths/data/main/0"), 16);
    assert!(!node.saved("").json.to_string().contains("A container has it"));
}

#[test]
fn a_pod_that_keeps_a_deleted_pods_disk_is_named_whatever_its_path_for_it() {
    let volume = |uid: &str| format!("{PODS}/{uid}/volumes/kubernetes.io~csi/pv/mount");
    let in_host = volume("a").replace(PODS, "/host");
    for (host_path, container_path, point, expected) in [
        (&*volume("a"), "/backup", "/backup", &["blocker b"][..]),
        (PODS, "/host", &in_host, &["blocker b"]),
        (&volume("b"), "/data", "/data", &[]),
        ("/mnt", "/mnt", "/mnt/disk", &[]),
    ] {
        let (mut node, mut agent) = (Node::v2(), Node::v2());
        let disk = agent.filesystem(ROOT, point, "ext4");
        agent.mount(disk)["device"] = json!([8, 16]);
        let table = json!({"mounts": [agent.mount(ROOT).clone(), agent.mount(disk)]});
        let namespace = json!({"name": {"inode": 1, "pid": 7}, "pod": "b", "table": table});
        node.live["namespaces"] = json!({"Ok": [namespace]});
        node.live["teardowns"] = json!({"Ok": {}});
        let agent = container("b", &[[host_path, container_path, "None"]]);
        node.live["containers"] = json!({"Ok": [agent]});
        let report = Report::of("--snapshot", node.snapshot("1.34").as_bytes(), "--only stuck-pod");
        assert_eq!(report.pods(), expected, "{point}");
    }
}
