//! Mounts that gather or cover each other, without being a deep stack.

use crate::support::{Node, ROOT, RUN, Report};

const PODS: &str = "/var/lib/kubelet/pods";
const WARNING: [&str; 1] = ["mount-stack warning"];

fn volume(uid: impl std::fmt::Display, plugin: &str) -> String {
    format!("{PODS}/{uid}/volumes/kubernetes.io~{plugin}/data")
}

fn judge(node: &Node) -> Report {
    node.saved("--only mount-stack,mount-count")
}

#[test]
fn few_layers_are_a_fault_if_they_repeat_many_mounts() {
    for (layers, volumes, is_fault) in [(7, 5, true), (7, 1, false), (3, 20, true), (2, 100, false)]
    {
        let mut node = Node::v2();
        let piled = node.pile(ROOT, PODS, ROOT, PODS, layers);
        for pod in 0..volumes {
            let path = volume(pod, "secret");
            let first = node.filesystem(ROOT, &path, "tmpfs");
            piled.iter().for_each(|&layer| _ = node.bind(first, "/", layer, &path));
        }
        let report = judge(&node);
        assert_eq!(!report.unmounted().is_empty(), is_fault, "{layers} layers, {volumes} volumes");
        assert_eq!(report.verdicts().len(), usize::from(is_fault));
    }
}

#[test]
fn a_pile_of_different_mounts_is_reported_once_and_stays() {
    const PATH: &str = "/dev/termination-log";
    for (sources, rounds, findings) in [(31, 1, 0), (304, 1, 1), (8, 4, 1)] {
        let mut node = Node::v2();
        let files = (0..rounds).flat_map(|_| 0..sources);
        files.fold(ROOT, |below, file| node.bind(ROOT, &format!("/log/{file}"), below, PATH));
        let report = judge(&node);
        assert_eq!((report.verdicts().len(), report.actions().len()), (findings, 0));
    }
    let mut node = Node::v2();
    let files = (0..20).flat_map(|_| 0..100);
    files.fold(ROOT, |below, file| node.bind(ROOT, &format!("/log/{file}"), below, PATH));
    let report = judge(&node);
    assert!(
        report.says("2000 mounts are piled").verdicts().len() <= 2 && report.unmounted().is_empty()
    );
}

#[test]
fn a_volume_that_shows_another_pods_files_names_both() {
    let mut node = Node::v2();
    let [ours, theirs] =
        ["a", "b"].map(|uid| node.filesystem(ROOT, &volume(uid, "projected"), "tmpfs"));
    node.bind(theirs, "/", ours, &volume("a", "projected"));
    let report = judge(&node);
    assert_eq!(report.pods(), ["victim a", "source b"]);
    assert!(report.actions().is_empty());

    node.mount(theirs)["point"] = "/gone".into();
    assert_eq!(judge(&node).says("other files than its own").pods(), ["victim a"]);
}

#[test]
fn a_token_that_is_mounted_twice_is_blamed_on_no_other_pod() {
    let mut node = Node::v2();
    let token = node.filesystem(ROOT, &volume("a", "secret"), "tmpfs");
    node.filesystem(token, &volume("a", "secret"), "tmpfs");
    let report = judge(&node);
    assert!(report.causes() == ["volume-mounted-again"] && report.pods() == ["victim a"]);
}

#[test]
fn shared_volumes_subpaths_and_fuse_mounts_are_no_fault() {
    let mut node = Node::v2();
    let staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/d/1/globalmount";
    let dead = node.filesystem(ROOT, staging, "fuse.s3");
    let staged = node.filesystem(dead, staging, "fuse.s3");
    for uid in ["a", "b"] {
        let path = format!("{}/mount", volume(uid, "csi"));
        let old = node.bind(dead, "/", ROOT, &path);
        node.bind(staged, "/", old, &path);
        let memory = node.filesystem(ROOT, &volume(uid, "empty-dir"), "tmpfs");
        node.filesystem(memory, &volume(uid, "empty-dir"), "fuse.sidecar");
        let secret = node.filesystem(ROOT, &volume(uid, "secret"), "tmpfs");
        node.bind(secret, "/key", ROOT, &format!("{PODS}/{uid}/volume-subpaths/data/main/0"));
        node.bind(
            ROOT,
            &volume(uid, "empty-dir"),
            ROOT,
            &format!("{PODS}/{uid}/volume-subpaths/a/main/1"),
        );
    }
    assert!(judge(&node).verdicts().is_empty());
}

#[test]
fn a_volume_that_is_staged_twice_is_named() {
    let staging = "/data/kubelet/plugins/kubernetes.io/csi/pv/pv1/globalmount";
    let mut node = Node::v2();
    let first = node.filesystem(ROOT, staging, "cifs");
    assert!(judge(&node).verdicts().is_empty());
    node.filesystem(first, staging, "cifs");
    assert_eq!(judge(&node).says(staging).verdicts(), WARNING);
}

#[test]
fn a_bind_on_run_netns_is_named_unless_it_has_the_namespaces_too() {
    let mut node = Node::v2();
    let pin = node.filesystem(RUN, "/run/netns/cni-1", "nsfs");
    let bind = node.bind(RUN, "/netns", RUN, "/run/netns");
    assert_eq!(judge(&node).says("hides 1 network namespace").verdicts(), WARNING);
    node.bind(pin, "/", bind, "/run/netns/cni-1");
    assert!(judge(&node).verdicts().is_empty());
}

#[test]
fn thousands_of_mounts_in_one_directory_are_named_and_a_full_node_is_not() {
    let mut node = Node::v2();
    for pod in 0..500 {
        for name in ["secret", "projected", "empty-dir"] {
            node.filesystem(ROOT, &volume(pod, name), "tmpfs");
            node.filesystem(
                RUN,
                &format!("/run/containerd/task/k8s.io/{pod}-{name}/rootfs"),
                "overlay",
            );
        }
    }
    assert!(judge(&node).verdicts().is_empty());
    (0..2000).for_each(|number| {
        _ = node.filesystem(RUN, &format!("/run/scanner/{number}/root"), "tmpfs")
    });
    let report = judge(&node);
    assert_eq!(
        report.says("2000 mounts have gathered under /run/scanner").verdicts(),
        ["mount-count warning"]
    );
}
