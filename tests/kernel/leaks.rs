//! `cgroup-leak`: safety rules 1 to 4.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use crate::harness::*;

const ROOTFS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/task/rootfs";
/// Shorter than the canonical mount points, so kubelets from 1.21 pick it.
const SHORT: &str = "/run/m";
const FIXED: [&str; 1] = ["cgroup-leak fixed"];

#[test]
fn a_healthy_node_is_left_as_it_is() {
    sandbox(|node| {
        let mut container = node.run_in(&node.container(1));
        for verb in ["check", "fix", "fix --pre-start", "fix --periodic"] {
            let outcome = Guard::new().run_idle(verb);
            assert_eq!(outcome.status, Some(0));
            assert!(outcome.findings().is_empty() && outcome.stderr.is_empty());
        }
        assert!(container.is_alive() && exists(&node.directory(&node.container(1))));
    });
}

#[test]
fn a_leaked_tree_goes_whole() {
    sandbox(|node| {
        let healthy = Table::read();
        node.leak_tree(&node.container(1), ROOTFS);
        assert!(!node.old_kubelet_finds_pods());
        let fix = Guard::new().version("1.17.5").repair();
        assert_eq!((fix.status, fix.verdicts()), (Some(0), vec![FIXED[0].into()]));
        assert_eq!(Table::read(), healthy);
        assert!(node.old_kubelet_finds_pods());
    });
}

#[test]
fn a_leaked_tree_takes_its_mount_of_a_whole_hierarchy_along() {
    sandbox(|node| {
        let healthy = Table::read();
        let tree = node.leak_tree(&node.container(1), ROOTFS);
        // The runtime makes no cgroup in rdma, so there the container sees the top.
        let whole = format!("{tree}/{}", node.names[1]);
        unmount(&whole);
        bind(&node.hierarchies[1], &whole);
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn a_leaked_tree_does_not_take_a_foreign_mount_along() {
    sandbox(|node| {
        let tree = node.leak_tree(&node.container(1), ROOTFS);
        tmpfs(&format!("{tree}/data"));
        write(&format!("{tree}/data/file"), "");
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert!(exists(&format!("{tree}/data/file")));
    });
}

#[test]
fn a_nested_mount_goes_and_its_cgroup_stays() {
    sandbox(|node| {
        let healthy = Table::read();
        let directory = node.leak_nested(&node.container(1));
        assert!(!node.old_kubelet_finds_pods());
        assert_eq!(Guard::new().version("1.19.2").repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
        assert!(node.old_kubelet_finds_pods() && exists(&directory));
    });
}

#[test]
fn a_mount_of_a_deleted_cgroup_goes_whatever_its_name() {
    sandbox(|node| {
        let healthy = Table::read();
        for cgroup in [&node.container(1), "/batch"] {
            node.create_cgroup(cgroup);
            bind(&node.directory(cgroup), ROOTFS);
            fs::remove_dir(node.directory(cgroup)).unwrap();
            assert!(!node.old_kubelet_finds_pods());
            assert_eq!(Guard::new().repair().verdicts(), FIXED);
            assert_eq!(Table::read(), healthy);
        }
    });
}

#[test]
fn a_live_leak_goes_only_if_the_kubelet_would_pick_it() {
    sandbox(|node| {
        let healthy = Table::read();
        let cgroup = node.container(1);
        let mut container = node.run_in(&cgroup);
        bind(&node.directory(&cgroup), ROOTFS);
        assert!(node.kubelet_finds_pods() && !node.old_kubelet_finds_pods());
        assert_eq!(Guard::new().run_idle("fix").verdicts(), ["cgroup-leak warning"]);
        assert_eq!(Guard::new().version("1.18.8").repair().verdicts(), FIXED);

        bind(&node.directory(&cgroup), SHORT);
        assert!(!node.kubelet_finds_pods());
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
        assert!(container.is_alive());
        let members = fs::read_to_string(node.directory(&format!("{cgroup}/cgroup.procs")));
        assert_eq!(members.unwrap().lines().count(), 1);
    });
}

#[test]
fn a_live_leak_stays_while_the_version_that_decides_is_unknown() {
    sandbox(|node| {
        let cgroup = node.container(1);
        let _container = node.run_in(&cgroup);
        bind(&node.directory(&cgroup), ROOTFS);
        let fix = Guard::new().version("").run_idle("fix");
        assert_eq!((fix.status, fix.verdicts()), (Some(0), vec!["cgroup-leak unknown".into()]));
    });
}

#[test]
fn a_busy_leak_is_detached() {
    sandbox(|node| {
        let healthy = Table::read();
        bind(&node.directory(&node.container(1)), SHORT);
        let open_leak = File::open(SHORT).unwrap();
        assert_eq!(nix::mount::umount(SHORT), Err(nix::Error::EBUSY));
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
        assert!(open_leak.metadata().is_ok());
    });
}

#[test]
fn a_leak_under_a_foreign_mount_is_refused() {
    sandbox(|node| {
        for cover in ["/run/x/leak", "/run/x"] {
            node.reboot();
            bind(&node.directory(&node.container(1)), "/run/x/leak");
            make(PRIVATE, "/run/x/leak");
            tmpfs(cover);
            let fix = Guard::new().run_idle("fix");
            assert_eq!(fix.verdicts(), ["cgroup-leak warning"]);
            assert!(fix.reasons("refused").contains("covers it"));
        }
    });
}

#[test]
fn a_leak_under_another_leak_goes_after_it() {
    sandbox(|node| {
        let healthy = Table::read();
        bind(&node.directory(&node.container(1)), "/run/x/leak");
        bind(&node.directory(&node.container(2)), "/run/x");
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn stacked_leaks_all_go() {
    sandbox(|node| {
        let healthy = Table::read();
        // These double, and reach the container's directory in the real tree.
        (0..5).for_each(|_| bind(&node.directory(&node.container(1)), SHORT));
        (0..4).for_each(|_| drop(node.leak_nested(&node.container(2))));
        (3..6).for_each(|number| bind(&node.directory(&node.container(number)), "/run/n"));
        (6..9).for_each(|number| drop(node.leak_tree(&node.container(number), ROOTFS)));
        assert!(!node.kubelet_finds_pods());
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn a_leak_over_the_canonical_mount_goes_and_uncovers_it() {
    sandbox(|node| {
        let healthy = Table::read();
        let cgroup = node.container(1);
        let _container = node.run_in(&cgroup);
        bind(&node.directory(&cgroup), &node.hierarchies[0]);
        assert!(!node.kubelet_finds_pods());
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn a_leaked_tree_over_the_real_one_goes_and_uncovers_it() {
    sandbox(|node| {
        let healthy = Table::read();
        let tree = node.leak_tree(&node.container(1), ROOTFS);
        rbind(&tree, "/sys/fs/cgroup");
        assert!(!node.kubelet_finds_pods());
        Guard::new().repair();
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn a_leak_inside_a_peer_copy_goes_and_both_trees_stay() {
    sandbox(|node| {
        rbind("/sys/fs/cgroup", "/var/rkt/sys/fs/cgroup");
        let healthy = Table::read();
        node.leak_nested(&node.container(1));
        assert_eq!(Table::read().len(), healthy.len() + 2);
        assert_eq!(Guard::new().repair().verdicts(), [FIXED[0], "cgroup-leak info"]);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn a_peer_copy_with_a_leak_on_top_goes_without_the_real_mounts() {
    sandbox(|node| {
        let copy = format!("/var/rkt/sys/fs/cgroup/{}", node.names[0]);
        rbind("/sys/fs/cgroup", "/var/rkt/sys/fs/cgroup");
        make(PRIVATE, &copy);
        bind(&node.directory(&node.container(1)), &copy);
        Guard::new().repair();
        let table = Table::read();
        assert!(table.iter().all(|mount| !mount.root.contains(POD)));
        assert!(node.hierarchies.iter().all(|hierarchy| table.depth(hierarchy) == 1));
    });
}

#[test]
fn a_container_keeps_its_own_tree_when_the_hosts_copy_goes() {
    sandbox(|node| {
        let cgroup = node.container(1);
        let healthy = Table::read();
        let leak = || {
            let container = Namespace::peer();
            let own = container.enter(|| {
                make(SLAVE, "/var");
                let own = node.leak_tree(&cgroup, "/var/rootfs");
                make(SHARED, &own);
                // /run is a Bidirectional volume.
                rbind(&own, "/run/volume/sys/fs/cgroup");
                format!("{own}/{}/cgroup.procs", node.names[0])
            });
            assert_eq!(Table::read().len(), healthy.len() + 3);
            move || container.enter(|| exists(&own))
        };
        let has_its_tree = leak();
        detach("/run/volume/sys/fs/cgroup");
        assert!(!has_its_tree(), "a careless unmount reaches into the container");

        let has_its_tree = leak();
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);
        assert!(has_its_tree());
    });
}

#[test]
fn a_container_keeps_its_own_mount_on_the_spot_of_a_leak() {
    sandbox(|node| {
        let container = Namespace::slave();
        bind(&node.directory(&node.container(1)), ROOTFS);
        container.enter(|| {
            tmpfs(ROOTFS);
            write(&format!("{ROOTFS}/file"), "");
        });
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
        assert!(container.enter(|| exists(&format!("{ROOTFS}/file"))));
    });
}

#[test]
fn whole_copies_stay_unless_they_are_to_be_unmounted() {
    sandbox(|node| {
        let healthy = Table::read();
        let copy = "/var/lib/machines/test/sys/fs/cgroup";
        rbind("/sys/fs/cgroup", copy);
        node.mount_hierarchies("/var/tmp/a-containers-cgroups");
        assert_eq!(Guard::new().run_idle("fix").verdicts(), ["cgroup-leak info"]);
        assert_eq!(Guard::new().with("--unmount-copies").repair().verdicts(), FIXED);
        assert_eq!(Table::read(), healthy);

        rbind("/sys/fs/cgroup", copy);
        detach(copy);
        assert!(!exists(&node.directory("/kubepods")), "a careless unmount takes the real ones");
    });
}

#[test]
fn an_unmount_that_would_reach_a_real_mount_is_refused() {
    sandbox(|node| {
        rbind("/sys/fs/cgroup", "/var/copy");
        // This keeps the copy from going whole, and each of its members is tied to a real mount.
        tmpfs("/var/copy/data");
        let fix = Guard::new().with("--unmount-copies").run_idle("fix");
        assert!(fix.reasons("refused").contains(&node.hierarchies[0]));
    });
}

#[test]
fn keep_protects_a_path_and_what_would_go_with_another() {
    sandbox(|node| {
        symlink("/run", "/var/run").unwrap();
        bind(&node.directory(&node.container(1)), "/run/kept/leak");
        for path in ["/run/kept/leak", "/run/kept/", "/var/run/kept", "/var/../run", "/"] {
            let fix = Guard::new().with(&format!("--keep {path}")).run_idle("fix");
            assert!(fix.reasons("refused").contains("--keep"));
        }
        assert_eq!(Guard::new().with("--keep /run/kep").repair().verdicts(), FIXED);

        rbind("/sys/fs/cgroup", "/var/copy");
        node.leak_nested(&node.container(1));
        assert!(Guard::new().with("--keep /var/copy").run_idle("fix").says("--keep"));
    });
}

#[test]
fn a_running_kubelet_holds_a_leak_that_it_may_have_picked() {
    sandbox(|node| {
        let directory = node.directory(&node.container(1));
        bind(&directory, SHORT);
        bind(&directory, ROOTFS);
        let mut kubelet = node.start_kubelet();
        assert!(Guard::new().version("1.18.8").run_idle("fix").says("Restarting the kubelet"));

        // From 1.21 it cannot have picked the long path.
        let fix = Guard::new().repair();
        assert_eq!(fix.verdicts(), [FIXED[0], "cgroup-leak warning"]);
        assert_eq!([SHORT, ROOTFS].map(|path| Table::read().depth(path)), [1, 0]);
        assert!(kubelet.is_alive());

        drop(kubelet);
        // The timer cannot know that no kubelet is about to start.
        Guard::new().run_idle("fix --periodic");
        assert_eq!(Guard::new().repair().verdicts(), FIXED);
    });
}

#[test]
fn a_kubelet_in_a_slave_namespace_holds_a_leak_too() {
    sandbox(|node| {
        bind(&node.directory(&node.container(1)), SHORT);
        let _kubelet = Namespace::slave().enter(|| node.start_kubelet());
        assert!(Guard::new().run_idle("fix").says("Restarting the kubelet"));
    });
}

#[test]
fn a_guard_that_its_unit_sandboxes_unmounts_nothing() {
    sandbox(|node| {
        bind(&node.directory(&node.container(1)), SHORT);
        let before = Table::read();
        let fix = Namespace::slave().enter(|| Guard::new().run_idle("fix --pre-start"));
        assert!(fix.reasons("refused").contains("PrivateTmp"));
        assert_eq!(Table::read(), before);
    });
}

#[test]
fn anyone_can_check_and_only_root_can_fix() {
    sandbox(|node| {
        node.leak_tree(&node.container(1), ROOTFS);
        let nobody = Guard::new().unprivileged();
        assert_eq!(nobody.run_idle("check").report, Guard::new().run_idle("check").report);
        assert!(!exists("/run/kubelet-guard"), "`check` wrote a file");
        let fix = nobody.run_idle("fix");
        assert_eq!(fix.verdicts(), ["cgroup-leak warning", "guard unknown"]);
        assert!(fix.actions("done").is_empty() && fix.says("takes root"));
    });
}

#[test]
fn the_table_is_read_once_before_the_repair_and_once_after() {
    sandbox_with(&[Strace::NEED], |node| {
        (1..=3).for_each(|number| {
            bind(&node.directory(&node.container(number)), &format!("/run/{number}"))
        });
        let fix = Strace::around(&Guard::new(), "-e trace=%file").run("fix");
        assert_eq!(fix.actions("done").len(), 3);
        assert_eq!(Strace::log().iter().filter(|line| line.contains("/mountinfo\"")).count(), 2);
    });
}
