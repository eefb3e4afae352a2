//! Healthy nodes that look broken. Under no kubelet may anything be planned or called an error.

use crate::support::{CONTAINER, Node, ROOT, RUN, TOP, V1};

const NODE: &str = "/docker/fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210";

#[track_caller]
fn assert_left_alone(node: &Node, extra: &str) {
    for version in ["", "--kubelet-version 1.19", "--kubelet-version 1.34"] {
        let report = node.saved(&format!("{version} {extra}"));
        assert_eq!((report.actions(), report.status), (vec![], 0), "{version}: {:#}", report.json);
    }
}

/// Repeats of one source, each on the last.
fn pile(node: &mut Node, source: u32, mut below: u32, point: &str, layers: usize) {
    for _ in 0..layers {
        below = node.bind(source, "/", below, point);
    }
}

#[test]
fn kind_binds_cgroups_onto_themselves() {
    for own in [NODE, ""] {
        let mut node = Node::v1_under(if own.is_empty() { "/" } else { own });
        for name in V1 {
            let (real, directory) = (Node::real(name), format!("/sys/fs/cgroup/{name}"));
            if !own.is_empty() {
                node.bind(real, own, real, &format!("{directory}{own}"));
            }
            for cgroup in ["/kubelet", "/kubelet.slice"] {
                node.bind(real, &format!("{own}{cgroup}"), real, &format!("{directory}{cgroup}"));
            }
        }
        assert_left_alone(&node, "--unmount-copies");
        assert_left_alone(&node, "-- kubelet --cgroup-root=/kubelet");
    }
}

#[test]
fn a_nested_node_binds_its_own_cgroup_root() {
    let mut node = Node::hybrid();
    let real = Node::real("systemd");
    node.bind(real, "/mine", real, "/sys/fs/cgroup/systemd/mine");
    assert_left_alone(&node, "-- kubelet --cgroup-root=/mine");
}

#[test]
fn network_plugins_and_lxcfs_mount_hierarchies_of_their_own() {
    for (mut node, unified) in [(Node::v2(), TOP), (Node::hybrid(), TOP + 8)] {
        node.bind(unified, "/", RUN, "/run/cilium/cgroupv2");
        node.bind(unified, "/", RUN, "/run/calico/cgroup");
        assert_left_alone(&node, "--unmount-copies");
        assert!(node.saved("").severities("cgroup-leak").is_empty());
    }
    let mut node = Node::hybrid();
    node.tree("/", RUN, "/run/lxcfs/controllers");
    node.tree("/", RUN, "/run/cgmanager/fs");
    node.bind(Node::real("cpuset"), "/", ROOT, "/dev/cpuset");
    assert_left_alone(&node, "--unmount-copies");
}

#[test]
fn odd_layouts_are_still_layouts() {
    let v1_mount = |node: &mut Node, parent, point, subsystem: &str| {
        let id = node.filesystem(parent, point, "cgroup");
        node.mount(id)["filesystem"]["subsystems"] = vec![subsystem].into();
    };
    let mut inside_v2 = Node::v2();
    v1_mount(&mut inside_v2, TOP, "/sys/fs/cgroup/freezer", "freezer");
    v1_mount(&mut inside_v2, TOP, "/sys/fs/cgroup/net_cls", "net_cls");
    let mut openrc = Node::hybrid();
    v1_mount(&mut openrc, TOP, "/sys/fs/cgroup/openrc", "name=openrc");
    v1_mount(&mut openrc, TOP, "/sys/fs/cgroup/elogind", "name=elogind");
    let mut v2_at_systemd = Node::v1_under("/");
    v2_at_systemd.mount(Node::real("systemd"))["filesystem"]["kind"] = "cgroup2".into();
    let mut elsewhere = Node::v1_under("/");
    for name in V1 {
        elsewhere.mount(Node::real(name))["point"] = format!("/cgroup/{name}").into();
    }
    for (node, layout) in
        [(inside_v2, "v2"), (openrc, "hybrid"), (v2_at_systemd, "hybrid"), (elsewhere, "v1")]
    {
        assert_left_alone(&node, "--unmount-copies");
        assert_eq!(node.saved("").json["cgroups"]["layout"], layout);
    }
}

#[test]
fn rke_makes_aliases_in_a_container_whose_mounts_show_its_cgroup() {
    for root in ["/", NODE, CONTAINER, "/../.."] {
        let mut node = Node::v1_under(root);
        node.bind(Node::real("cpu,cpuacct"), root, TOP, "/sys/fs/cgroup/cpuacct,cpu");
        assert_left_alone(&node, "--unmount-copies");
    }
}

#[test]
fn the_whole_tree_can_be_doubled_or_copied_into_a_root() {
    for root in ["/", NODE] {
        let mut doubled = Node::hybrid();
        let upper = doubled.filesystem(TOP, "/sys/fs/cgroup", "tmpfs");
        doubled.tree(root, upper, "/sys/fs/cgroup");
        assert_left_alone(&doubled, "--unmount-copies");
    }
    let mut chroot = Node::hybrid();
    let copy = chroot.bind(TOP, "/", ROOT, "/var/lib/rkt/pods/run/a/rootfs/sys/fs/cgroup");
    chroot.tree("/", copy, "/var/lib/rkt/pods/run/a/rootfs/sys/fs/cgroup");
    assert_left_alone(&chroot, "");
}

#[test]
fn a_mount_over_the_root_hides_nothing() {
    let mut node = Node::v2();
    node.bind(ROOT, "/", ROOT, "/");
    let report = node.live("1.34", "");
    assert_eq!((report.verdicts(), &report.json["cgroups"]["layout"]), (vec![], &"v2".into()));
}

#[test]
fn a_container_may_be_given_a_view_of_the_host() {
    let mut node = Node::v1_under(CONTAINER);
    node.tree("/", ROOT, "/host");
    assert_left_alone(&node, "--unmount-copies");
}

#[test]
fn volumes_are_mounted_twice_and_in_many_places() {
    let mut node = Node::v2();
    let kubelet = node.bind(ROOT, "/var/lib/kubelet", ROOT, "/var/lib/kubelet");
    let disk = node.filesystem(kubelet, "/var/lib/kubelet", "xfs");
    let staged = node.filesystem(disk, "/var/lib/kubelet/plugins/pv/globalmount", "ext4");
    for pod in 0..40 {
        let directory = format!("/var/lib/kubelet/pods/{pod}");
        let published = node.bind(staged, "/", disk, &format!("{directory}/volumes/csi/pv/mount"));
        pile(&mut node, staged, published, &format!("{directory}/volumes/csi/pv/mount"), 2);
        node.bind(staged, "/data", disk, &format!("{directory}/volume-subpaths/pv/0"));
        node.bind(ROOT, "/mnt/local", disk, &format!("{directory}/volumes/local/pv"));
        node.filesystem(RUN, &format!("/run/containerd/{pod}/rootfs"), "overlay");
        node.filesystem(RUN, &format!("/run/containerd/{pod}/shm"), "tmpfs");
    }
    assert_left_alone(&node, "");
    assert!(node.saved("").severities("mount-stack").is_empty());
}

#[test]
fn layers_that_differ_are_no_stack() {
    for (point, kind) in
        [("/sys/fs/bpf", "bpf"), ("/mnt/bucket", "fuse.s3fs"), ("/mnt/netns", "nsfs")]
    {
        let mut node = Node::v2();
        (0..40).fold(ROOT, |below, _| node.filesystem(below, point, kind));
        assert_left_alone(&node, "");
    }
}

#[test]
fn whatever_lies_over_autofs_stays() {
    let mut node = Node::v2();
    let autofs = node.filesystem(ROOT, "/net", "autofs");
    let share = node.filesystem(autofs, "/net", "nfs4");
    pile(&mut node, share, share, "/net", 40);
    assert_eq!(node.saved("").actions(), ["refused unmount /net"]);
}
