//! Mounts that resemble a fault and have to stay: safety rules 1 and 2.

use std::fs;

use crate::harness::*;

#[test]
fn a_mount_over_the_root_stays_and_hides_no_leak() {
    sandbox(|node| {
        bind(&node.directory(&node.container(1)), "/run/m");
        bind("/", "/");
        assert_eq!(Guard::new().repair().verdicts(), ["cgroup-leak fixed"]);
    });
}

#[track_caller]
fn assert_no_fault(guard: Guard) {
    for version in ["1.18.8", "1.30.3"] {
        let fix = guard.clone().version(version).run_idle("fix");
        assert!(fix.verdicts().iter().all(|verdict| verdict.ends_with(" info")));
        assert_eq!(fix.status, Some(0));
    }
}

#[test]
fn kinds_binds_stay() {
    sandbox(|node| {
        for cgroup in ["/kubelet", "/kubelet.slice"] {
            node.create_cgroup(cgroup);
            node.directories(cgroup).iter().for_each(|directory| bind(directory, directory));
        }
        let kubelet = "kubelet --cgroup-root=/kubelet";
        assert_no_fault(Guard::new().kubelet(kubelet).with("--unmount-copies"));
    });
}

#[test]
fn the_cgroup_that_the_node_lives_in_is_no_containers() {
    sandbox(|node| {
        let home = format!("/docker/{:064x}", 1);
        node.create_cgroup(&format!("{home}{home}"));
        for (directory, canonical) in node.directories(&home).iter().zip(&node.hierarchies) {
            write(&format!("{directory}/cgroup.procs"), "1");
            make(PRIVATE, canonical);
            bind(directory, "/run/view");
            unmount(canonical);
            // What Docker gives the node, and what kind's entrypoint adds.
            bind("/run/view", canonical);
            unmount("/run/view");
            bind(canonical, directory);
        }
        assert_no_fault(Guard::new().with("--unmount-copies"));
    });
}

#[test]
fn the_cgroup_mounts_of_other_software_stay() {
    sandbox(|node| {
        for point in [
            "/run/cilium/cgroupv2",
            "/run/calico/cgroup",
            "/run/lxcfs/controllers/x",
            "/run/cgmanager/fs/x",
            "/dev/cpuset",
            "/sys/fs/cgroup/alias",
        ] {
            bind(&node.hierarchies[0], point);
        }
        assert_no_fault(Guard::new().with("--unmount-copies"));
    });
}

#[test]
fn a_doubled_tree_and_a_chroots_copy_stay() {
    sandbox(|node| {
        tmpfs("/sys/fs/cgroup");
        node.mount_hierarchies("/sys/fs/cgroup");
        assert_no_fault(Guard::new().with("--unmount-copies"));
        rbind("/sys/fs/cgroup", "/var/chroot/sys/fs/cgroup");
        assert_no_fault(Guard::new());
    });
}

#[test]
fn hierarchies_outside_the_standard_place_stay() {
    sandbox(|node| {
        detach("/sys/fs/cgroup");
        node.mount_hierarchies("/cgroup");
        assert_no_fault(Guard::new().with("--unmount-copies"));
    });
}

#[test]
fn one_volume_on_many_paths_is_no_stack() {
    sandbox(|_| {
        // A kubelet directory on another disk, bound onto itself.
        tmpfs("/var/disk");
        bind("/var/disk", "/var/lib/kubelet");
        bind("/var/lib/kubelet", "/var/lib/kubelet");
        let staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/globalmount";
        tmpfs(staging);
        mkdir(&format!("{staging}/sub"));
        for number in 0..20 {
            let pod = format!("/var/lib/kubelet/pods/{number}");
            bind(staging, &format!("{pod}/volumes/kubernetes.io~csi/pv/mount"));
            bind(&format!("{staging}/sub"), &format!("{pod}/volume-subpaths/pv/app/0"));
            bind("/var/disk", &format!("/run/local-volumes/{number}"));
            tmpfs(&format!("/run/containerd/sandboxes/{number}/shm"));
            write(&format!("/run/netns/{number}"), "");
            bind("/proc/self/ns/uts", &format!("/run/netns/{number}"));
        }
        assert_no_fault(Guard::new());
    });
}

#[test]
fn distinct_layers_are_no_stack() {
    sandbox(|_| {
        let has_bpf = fs::read_to_string("/proc/filesystems").unwrap().contains("\tbpf\n");
        for number in 0..20 {
            mount_new(if has_bpf { "bpf" } else { "tmpfs" }, "/run/bpf", "");
            mkdir(&format!("/var/releases/{number}"));
            bind(&format!("/var/releases/{number}"), "/run/current");
            make(PRIVATE, "/run/current");
        }
        assert_no_fault(Guard::new());
    });
}

#[test]
fn a_fuse_volume_remounted_over_its_dead_self_stays() {
    sandbox_with(&[Need::Fuse], |_| {
        mkdir(TOKEN);
        (0..20).for_each(|_| drop(fuse(TOKEN)));
        assert_no_fault(Guard::new());
    });
}
