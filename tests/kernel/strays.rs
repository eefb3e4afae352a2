//! `nested-kubepods`: safety rule 7.

use crate::harness::*;

const STRAY: &str = "/kubepods.slice/kubepods";
const SYSTEMD: &str = "kubelet --cgroup-driver=systemd";

fn guard() -> Guard {
    Guard::new().kubelet(SYSTEMD)
}

/// A kubelet that leaves a trace when it starts.
fn install_kubelet() {
    write_program("/usr/bin/kubelet", "#!/usr/bin/sh\necho the kubelet runs\n");
}

#[test]
fn empty_strays_go_from_every_hierarchy_and_pods_stay() {
    sandbox(|node| {
        let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda.slice";
        let strays = [STRAY, "/kubepods.slice/kubepods-burstable.slice/kubepods"];
        [pod].iter().chain(&strays).for_each(|cgroup| node.create_cgroup(cgroup));
        let mut container = node.run_in(pod);
        let check = guard().run("check --fail-on harm");
        assert_eq!((check.status, &check.findings()[0]["harm"]), (Some(1), &true.into()));

        let fix = guard().repair();
        assert_eq!(fix.verdicts(), ["nested-kubepods fixed"]);
        assert_eq!((fix.status, fix.actions("done").len()), (Some(0), 4));
        assert!(
            !strays
                .iter()
                .flat_map(|stray| node.directories(stray))
                .any(|directory| exists(&directory))
        );
        assert!(
            node.directories(pod).iter().all(|directory| exists(directory)) && container.is_alive()
        );
    });
}

#[test]
fn a_stray_with_a_child_or_a_process_stays_and_holds_the_kubelet_back() {
    sandbox_with(&[Need::Program("sh")], |node| {
        install_kubelet();
        let assert_held_back = |reason| {
            for verb in ["fix --fail-on harm", "fix --pre-start", "exec"] {
                let outcome = guard().run(verb);
                assert_eq!(outcome.status, Some(1));
                assert!(outcome.says(reason) && !outcome.says("the kubelet runs"));
            }
            assert!(exists(&node.directory(STRAY)));
        };
        node.create_cgroup(STRAY);
        let mut process = node.run_in(STRAY);
        assert_held_back("it has processes");
        assert!(process.is_alive());
        drop(process);

        node.create_cgroup(&format!("{STRAY}/child"));
        assert_held_back("it has child cgroups");
        for way_out in ["--mode report", "--mode off", "--fail-on never", "--skip nested-kubepods"]
        {
            assert!(guard().with(way_out).run("exec").says("the kubelet runs"));
        }
    });
}

#[test]
fn exec_removes_a_stray_and_starts_the_kubelet() {
    sandbox_with(&[Need::Program("sh")], |node| {
        install_kubelet();
        node.create_cgroup(STRAY);
        assert_eq!(guard().output("").run("exec").stdout, "the kubelet runs\n");
        assert!(!exists(&node.directory(STRAY)));
    });
}

#[test]
fn settings_that_would_create_a_stray_hold_the_kubelet_back() {
    sandbox(|_| {
        let kubelet = format!("{SYSTEMD} --kubelet-cgroups={STRAY}");
        assert_eq!(guard().kubelet(&kubelet).run("fix --pre-start").status, Some(1));
    });
}

#[test]
fn under_cgroupfs_the_same_path_is_the_pod_root_and_stays() {
    sandbox(|node| {
        node.create_cgroup(STRAY);
        let kubelet = "kubelet --cgroup-driver=cgroupfs --cgroup-root=/kubepods.slice";
        let fix = guard().kubelet(kubelet).run("fix");
        assert_eq!(fix.verdicts(), ["nested-kubepods warning"]);
        assert!(fix.status == Some(0) && exists(&node.directory(STRAY)));
    });
}

#[test]
fn an_unreadable_configuration_removes_nothing_and_lets_the_kubelet_start() {
    sandbox(|node| {
        node.create_cgroup(STRAY);
        write("/etc/broken.yaml", "cgroupDriver: [");
        for file in ["/etc/missing.yaml", "/etc/broken.yaml"] {
            let fix = guard().kubelet(&format!("kubelet --config {file}")).run("fix --pre-start");
            assert_eq!(fix.verdicts(), ["nested-kubepods unknown"]);
            assert!(fix.status == Some(0) && exists(&node.directory(STRAY)));
        }
    });
}

#[test]
fn while_the_runtime_is_silent_the_running_pods_show_the_driver() {
    sandbox(|node| {
        let (pod, stray) = ("/kubepods.slice/kubepods-poda_b.slice", "/kubepods.slice/kubepods");
        [pod, stray].iter().for_each(|cgroup| node.create_cgroup(cgroup));
        let guard = Guard::new().version("1.34").kubelet("kubelet --cgroup-driver=cgroupfs");
        assert!(guard.run_idle("fix").findings().is_empty());
        let _pod = node.run_in(pod);
        assert!(guard.clone().version("1.30").run_idle("fix").findings().is_empty());
        let under_cgroupfs = node.run_in(&node.container(1));
        assert!(guard.run_idle("fix").findings().is_empty());
        drop(under_cgroupfs);
        assert_eq!(guard.repair().verdicts(), ["nested-kubepods fixed"]);
    });
}
