//! Pods that cannot be torn down, as their directories and mounts show them.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::harness::*;

const NEEDS: &[Need] = &[Need::Program("bash"), Need::Program("umount"), Need::Program("mv")];

fn guard() -> Guard {
    Guard::new().only("stuck-pod")
}

fn in_pod(path: &str) -> String {
    format!("{PODS}/{POD}/{path}")
}

/// A pod that has run, and whose token went that many minutes ago.
fn torn_down(node: &Node, minutes: u64) {
    node.reboot();
    node.create_cgroup(&format!("/kubepods/pod{POD}"));
    write(&in_pod("containers/app/1"), "");
    write(
        &in_pod("etc-hosts"),
        "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n10.0.0.7\tshop-0\n",
    );
    mkdir(&in_pod("volumes/kubernetes.io~projected"));
    backdate("volumes/kubernetes.io~projected", minutes);
}

fn backdate(path: &str, minutes: u64) {
    let then = SystemTime::now() - Duration::from_secs(60 * minutes);
    File::open(in_pod(path)).unwrap().set_modified(then).unwrap();
}

fn csi_volume(data: &str) -> String {
    write(&in_pod("volumes/kubernetes.io~csi/pv/vol_data.json"), data);
    let point = in_pod("volumes/kubernetes.io~csi/pv/mount");
    mkdir(&point);
    point
}

fn other_volume() -> String {
    mount_volume(&in_pod("volumes/kubernetes.io~nfs/share"))
}

/// Expects one finding with these words, runs the commands of its remedy, and returns what is found then.
fn after_the_remedy(words: &str) -> Vec<String> {
    let check = guard().run_idle("check");
    assert!(check.verdicts() == ["stuck-pod warning"] && check.says(words), "{words}");
    for command in
        check.findings()[0]["remedy"].as_str().unwrap().split('`').skip(1).step_by(2).take(1)
    {
        assert!(Command::new("/usr/bin/bash").args(["-c", command]).status().unwrap().success());
    }
    guard().run("check").verdicts()
}

#[test]
fn each_cause_is_named_and_its_remedy_loses_no_file() {
    sandbox_with(NEEDS, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        mount_volume("/var/data");
        bind("/var/data", &in_pod("volumes/kubernetes.io~empty-dir/work/data"));
        assert!(guard().run("check").says("host name shop-0"));
        assert!(after_the_remedy("is mounted inside its volume work").is_empty());
        assert!(volume_at("/var/data").is_some());

        torn_down(node, 4);
        let point = other_volume();
        tmpfs(&point);
        assert!(after_the_remedy("still has 2 layers").is_empty());

        torn_down(node, 4);
        bind(&other_volume(), &in_pod("volume-subpaths/share/app/0"));
        assert_eq!(after_the_remedy("a subPath of its volume share"), ["stuck-pod warning"]);

        torn_down(node, 4);
        write(&in_pod("volumes/kubernetes.io~nfs/share/only-copy"), "");
        assert!(after_the_remedy("has files under its mount point").is_empty());
        assert!(exists(&format!("{KUBELET_DIRECTORY}/rescued-{POD}-share/only-copy")));

        torn_down(node, 4);
        csi_volume("");
        assert!(guard().run("check").says("vol_data.json of its volume pv is missing"));
        csi_volume(r#"{"driverName": "disk.example"}"#);
        assert!(
            guard().run("check").says("disk.example, the CSI driver of its volume pv, is gone")
        );

        torn_down(node, 4);
        node.container(1);
        assert!(guard().run("check").says("its cgroup has empty children"));
    });
}

#[test]
fn a_process_that_holds_the_volume_is_found_in_any_namespace() {
    sandbox_with(NEEDS, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        let point = other_volume();
        let agent = Container::start(&[(PODS, "/pods", HOST_TO_CONTAINER)]);
        let inside = point.replace(PODS, "/pods");
        let holder = agent.enter(|| {
            Process::of(
                Command::new("/usr/bin/sleep").arg("3600").current_dir(&inside).spawn().unwrap(),
            )
        });
        assert!(nix::mount::umount(&*point).is_err());
        assert!(guard().run("check").says(&format!("is in use by sleep (process {}", holder.id())));
        drop(holder);
        let _file = File::open(format!("{point}/data")).unwrap();
        assert!(guard().run("check").says("(process 1"));
    });
}

#[test]
fn a_pod_that_runs_is_starting_or_has_only_just_stopped_is_not_stuck() {
    sandbox_with(NEEDS, |node| {
        let is_quiet = || guard().run("check").verdicts().is_empty();
        torn_down(node, 4);
        other_volume();
        assert!(is_quiet(), "no kubelet runs");
        let _kubelet = node.start_kubelet();
        assert!(!is_quiet());
        mkdir(&format!("{KUBELET_DIRECTORY}/pod-resources"));
        assert!(is_quiet(), "the kubelet has only just started");
        backdate("../../pod-resources", 4);
        let process = node.run_in(&node.container(1));
        assert!(is_quiet(), "it is within its grace period");
        drop(process);
        backdate("volumes/kubernetes.io~projected", 1);
        assert!(is_quiet(), "the kubelet has yet to retry");
        backdate("volumes/kubernetes.io~projected", 4);
        fs::remove_dir_all(in_pod("containers")).unwrap();
        assert!(is_quiet(), "it has never run");
    });
}

#[test]
fn a_mount_inside_an_empty_dir_is_a_warning_only_where_its_files_would_be_erased() {
    sandbox(|_| {
        let (empty_dir, guard) =
            (in_pod("volumes/kubernetes.io~empty-dir/work"), Guard::new().only("stuck-pod"));
        mount_volume("/var/data");
        bind("/var/data", &format!("{empty_dir}/data"));
        let check = guard.run("check");
        assert!(check.says("will erase") && check.findings()[0]["pods"][0]["role"] == "culprit");
        make_read_only(&format!("{empty_dir}/data"));
        assert!(guard.run("check").verdicts().is_empty());
        unmount(&format!("{empty_dir}/data"));
        tmpfs(&empty_dir);
        bind("/var/data", &format!("{empty_dir}/data"));
        assert!(guard.run("check").verdicts().is_empty());
    });
}

#[test]
fn orphans_are_one_finding() {
    sandbox_with(NEEDS, |node| {
        let _kubelet = node.start_kubelet();
        (0..12).for_each(|number| node.create_cgroup(&format!("/kubepods/pod{number:032x}")));
        let check = guard().run("check");
        assert!(check.verdicts() == ["stuck-pod warning"] && check.says("cgroups (12)"));
    });
}
