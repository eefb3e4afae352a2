//! `create`: safety rule 8.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::*;

fn create(arguments: &str) -> Outcome {
    Guard::bare().with(arguments).run("create")
}

#[test]
fn a_cgroup_is_made_once_in_each_hierarchy() {
    sandbox(|node| {
        symlink(&node.names[0], "/sys/fs/cgroup/link").unwrap();
        bind(&node.hierarchies[1], "/sys/fs/cgroup/alias");
        mkdir("/sys/fs/cgroup/no-hierarchy");
        let created = create("fleet/kubepods");
        assert_eq!((created.status, created.stdout.lines().count()), (Some(0), 2));
        assert!(node.directories("/fleet/kubepods").iter().all(|directory| exists(directory)));
        assert!(!exists("/sys/fs/cgroup/no-hierarchy/fleet") && !exists("/sys/fs/cgroup/fleet"));

        for spelling in ["fleet/kubepods", "/fleet/kubepods/", "/sys/fs/cgroup/link/fleet/kubepods"]
        {
            let again = create(spelling);
            assert_eq!((again.status, &*again.stdout), (Some(0), ""));
        }
    });
}

#[test]
fn a_dry_run_prints_the_same_steps_and_makes_nothing() {
    sandbox(|node| {
        let plan = create("--dry-run fleet");
        assert!(!exists(&node.directory("/fleet")) && !exists("/run/kubelet-guard"));
        assert_eq!(plan.stdout.replace("planned:", "done:"), create("fleet").stdout);
    });
}

#[test]
fn kubepods_in_its_slice_is_refused_by_every_spelling() {
    sandbox(|node| {
        node.create_cgroup("/kubepods.slice");
        let slice = node.directory("/kubepods.slice");
        symlink(&slice, "/run/link").unwrap();
        symlink(&slice, "/sys/fs/cgroup/link").unwrap();
        bind(&slice, "/run/bind");
        for spelling in [
            "kubepods.slice/kubepods",
            "/kubepods.slice//kubepods/",
            "./kubepods.slice/./kubepods",
            "x/../kubepods.slice/kubepods",
            "kubepods.slice/kubepods/child",
            "kubepods.slice/kubepods.slice",
            "kubepods.slice/kubepods-burstable.slice/kubepods",
            "kubepods.slice/tripod",
            "/sys/fs/cgroup/kubepods.slice/kubepods",
            "/sys/fs/cgroup/link/kubepods",
            &format!("{slice}/kubepods"),
            &format!("{slice}/../kubepods.slice/kubepods"),
            &format!("/proc/self/root{slice}/kubepods"),
            "/run/link/kubepods",
            "/run/bind/kubepods",
        ] {
            let refused = create(&format!("harmless {spelling}"));
            assert_eq!(refused.status, Some(1), "{spelling}");
            assert!(refused.stderr.contains("orphaned pod"), "{spelling}");
        }
        assert!(fs::read_dir(&slice).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
        assert!(!exists(&node.directory("/harmless")), "a refused call created something");
    });
}

#[test]
fn a_bind_inside_the_tree_is_no_way_round_the_gate() {
    sandbox(|node| {
        node.create_cgroup("/kubepods.slice");
        bind(&node.directory("/kubepods.slice"), &node.directory("/door"));
        assert_eq!(create("door/kubepods").status, Some(1));
        assert!(!exists(&node.directory("/kubepods.slice/kubepods")));
    });
}

#[test]
fn nothing_is_made_outside_the_hierarchies() {
    sandbox(|node| {
        assert_eq!(create("../escaped").status, Some(1));
        tmpfs(&node.directory("/covered"));
        assert_eq!(create("covered/child").status, Some(1));
        assert!(!exists("/sys/fs/cgroup/escaped") && !exists(&node.directory("/covered/child")));
    });
}

#[test]
fn read_only_hierarchies_are_remounted_only_on_request() {
    sandbox(|node| {
        node.hierarchies.iter().for_each(|hierarchy| make_read_only(hierarchy));
        make_read_only("/sys/fs/cgroup");
        let refused = Guard::bare().run_idle("create fleet");
        assert!(refused.status == Some(1) && refused.says("--remount-rw"));
        assert_eq!(Guard::bare().run_idle("create --remount-rw --dry-run fleet").status, Some(0));

        assert_eq!(create("--remount-rw fleet").status, Some(0));
        assert!(node.directories("/fleet").iter().all(|directory| exists(directory)));
    });
}
