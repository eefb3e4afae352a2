//! Pods that cannot be torn down, as their directories and mounts show them, and their remedies.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime};

use crate::harness::*;

const NOTHING: [&str; 0] = [];
const STUCK: [&str; 1] = ["pod-stuck"];
const DATA: &str = "/var/data";
const DRIVER: &str = r#"{"driverName": "disk.example"}"#;

fn guard() -> Guard {
    Guard::new().only("stuck-pod")
}

fn in_pod(path: &str) -> String {
    format!("{PODS}/{POD}/{path}")
}

/// A pod that has run, and has no process left.
fn stopped(node: &Node) {
    node.reboot();
    node.create_cgroup(&format!("/kubepods/pod{POD}"));
    write(&in_pod("containers/app/1"), "");
    write(
        &in_pod("etc-hosts"),
        "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n10.0.0.7\tshop-0\n",
    );
    mount_volume(DATA);
}

/// A stopped pod whose token went that many minutes ago.
fn torn_down(node: &Node, minutes: u64) {
    stopped(node);
    mkdir(&in_pod("volumes/kubernetes.io~projected"));
    backdate(&in_pod("volumes/kubernetes.io~projected"), minutes);
}

fn backdate(path: &str, minutes: u64) {
    let then = SystemTime::now() - Duration::from_secs(60 * minutes);
    File::open(path).unwrap().set_modified(then).unwrap();
}

fn csi_volume(data: &str) -> String {
    write(&in_pod("volumes/kubernetes.io~csi/pv/vol_data.json"), data);
    let point = in_pod("volumes/kubernetes.io~csi/pv/mount");
    mkdir(&point);
    point
}

/// A volume that shows the files of `DATA`.
fn other_volume() -> String {
    let point = in_pod("volumes/kubernetes.io~nfs/share");
    bind(DATA, &point);
    point
}

fn empty_dir() -> String {
    in_pod("volumes/kubernetes.io~empty-dir/work")
}

/// A driver that is registered, though it does not give its name.
fn register_driver(socket: &str) {
    let socket = format!("{KUBELET_DIRECTORY}/plugins_registry/{socket}");
    mkdir(socket.rsplit_once('/').unwrap().0);
    let listener = UnixListener::bind(socket).unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
}

fn sleep_in(directory: &str) -> Process {
    Process::of(Command::new("/usr/bin/sleep").arg("3600").current_dir(directory).spawn().unwrap())
}

/// The kubelet's next try. Like the kubelet's, its deletion of an emptyDir does not stop at mounts.
fn finish_teardown(node: &Node) {
    for plugin in fs::read_dir(in_pod("volumes")).unwrap().map(|entry| entry.unwrap().path()) {
        for volume in fs::read_dir(&plugin).unwrap().map(|entry| entry.unwrap().path()) {
            let _ = nix::mount::umount(&volume);
            match plugin.ends_with("kubernetes.io~empty-dir") {
                true => fs::remove_dir_all(volume).unwrap(),
                false => fs::remove_dir(volume).unwrap(),
            }
        }
    }
    node.directories(&format!("/kubepods/pod{POD}")).iter().for_each(|cgroup| {
        fs::remove_dir(cgroup).unwrap();
    });
}

/// The pod is stuck for the reason in `words`. After its remedy the teardown ends, and no file is lost.
#[track_caller]
fn assert_is_freed(node: &Node, words: &str) {
    let check = guard().run_idle("check");
    assert!(check.causes() == STUCK && check.says(words), "{words}");
    follow_remedy(&guard(), "pod-stuck");
    finish_teardown(node);
    assert_eq!(guard().run("check").causes(), NOTHING);
    assert!(volume_at(DATA).is_some());
}

#[test]
fn each_obstacle_is_named_and_its_remedy_loses_no_file() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        bind(DATA, &format!("{}/data", empty_dir()));
        assert!(guard().run("check").says("host name shop-0"));
        assert_is_freed(node, "its volume work has a mount inside, on /data");

        torn_down(node, 4);
        (0..2).for_each(|_| drop(other_volume()));
        assert_is_freed(node, "still has 2 layers");

        torn_down(node, 4);
        bind(&other_volume(), &in_pod("volume-subpaths/share/app/0"));
        assert_is_freed(node, "a subPath of its volume share");

        torn_down(node, 4);
        write(&in_pod("volumes/kubernetes.io~nfs/share/only-copy"), "");
        assert_is_freed(node, "has files under its mount point");
        assert!(exists(&format!("{KUBELET_DIRECTORY}/rescued-{POD}-share/only-copy")));

        torn_down(node, 4);
        let mut process = node.run_in(&format!("/kubepods/pod{POD}"));
        assert_is_freed(node, "is still in its cgroup");
        assert!(!process.is_alive());

        torn_down(node, 4);
        node.container(1);
        assert_is_freed(node, "its cgroup has empty children");

        torn_down(node, 4);
        let point = csi_volume("");
        bind(DATA, &point);
        assert!(guard().run("check").says("vol_data.json of its volume pv is missing"));
        follow_remedy(&guard(), "pod-stuck");
        assert!(volume_at(&point).is_none() && volume_at(DATA).is_some());
    });
}

#[test]
fn a_remedy_leaves_the_mounts_that_a_volumes_source_has_inside() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        for has_a_sub_path in [false, true] {
            torn_down(node, 4);
            let point = other_volume();
            if has_a_sub_path {
                bind(&point, &in_pod("volume-subpaths/share/app/0"));
            }
            let inner = mount_volume(&format!("{DATA}/inner"));
            assert_is_freed(node, "its volume share has a mount inside");
            assert!(volume_at(&inner).is_some());
        }
    });
}

#[test]
fn a_pod_is_named_even_if_no_cause_is_known() {
    sandbox(|node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 15);
        mkdir(&in_pod("volumes/kubernetes.io~nfs/share"));
        let check = guard().run("check");
        assert!(check.causes() == STUCK && check.says("volume share is not mounted"));
        finish_teardown(node);
        assert_eq!(guard().run("check").causes(), NOTHING);
    });
}

#[test]
fn a_driver_is_gone_only_if_no_directory_of_the_registry_has_its_socket() {
    sandbox(|node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        bind(DATA, &csi_volume(DRIVER));
        let is_gone = || guard().run("check").says("disk.example, the CSI driver of its volume pv");
        assert!(is_gone());
        register_driver("disk.example/reg.sock");
        assert!(!is_gone());
    });
}

#[test]
fn a_raw_block_volume_holds_a_pod_too() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        let (csi, device) = ("kubernetes.io/csi/volumeDevices", &format!("{DATA}/data"));
        let local = "kubernetes.io~local-volume/volumeDevices";
        for directory in
            [format!("{csi}/publish/pv"), format!("{csi}/pv/dev"), format!("{local}/pv")]
        {
            torn_down(node, 4);
            let plugins = format!("{KUBELET_DIRECTORY}/plugins");
            let point = format!("{plugins}/{directory}/{POD}");
            write(&format!("{plugins}/{csi}/pv/data/vol_data.json"), DRIVER);
            write(&point, "");
            bind(device, &point);
            let is_gone = guard().run("check").says("the CSI driver of its block volume pv");
            assert_eq!(is_gone, directory.starts_with(csi));
            register_driver("reg.sock");
            let open = File::open(&point).unwrap();
            assert!(guard().run("check").says("its block volume pv is in use by"));
            drop(open);
            assert_is_freed(node, "its block volume pv still has 1 layer");
            assert_eq!(Table::read().depth(&point), 0);
        }
        torn_down(node, 4);
        mkdir(&in_pod("volumeDevices/kubernetes.io~local-volume"));
        symlink(device, in_pod("volumeDevices/kubernetes.io~local-volume/pv")).unwrap();
        assert!(guard().run("check").says("its volume pv is not mounted"));
    });
}

#[test]
fn a_pod_without_a_token_is_found_by_its_own_logs_while_other_pods_start() {
    sandbox(|node| {
        let uptime = fs::read_to_string("/proc/uptime").unwrap();
        if uptime.split('.').next().unwrap().parse::<u64>().unwrap() < 300 {
            return skip("no pod can have run four minutes ago: the machine has only just booted");
        }
        let _kubelet = node.start_kubelet();
        for (logs, setting) in [("/var/log/pods", ""), ("/var/logs", "podLogsDir: /var/logs")] {
            stopped(node);
            let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
            write("/etc/kubelet.yaml", &format!("{header}\n{setting}\n"));
            let guard = guard().kubelet("kubelet --config /etc/kubelet.yaml");
            bind(DATA, &csi_volume(DRIVER));
            let own_logs = format!("{logs}/shop_shop-0_{POD}");
            [&*own_logs, "/var/log/pods"].into_iter().for_each(mkdir);
            backdate("/var/log/pods", 4);
            assert_eq!(guard.run("check").causes(), NOTHING, "it has its logs");
            fs::remove_dir(own_logs).unwrap();
            assert_eq!(guard.run("check").causes(), NOTHING, "it has only just started");
            for path in ["", "containers/app", "volumes/kubernetes.io~csi"] {
                backdate(&in_pod(path), 4);
            }
            mkdir(&format!("{logs}/shop_another_1"));
            assert_eq!(guard.run("check").causes(), STUCK);
        }
    });
}

#[test]
fn a_process_that_holds_the_volume_is_found_in_any_namespace() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        let point = other_volume();
        let file = File::open(format!("{point}/data")).unwrap();
        assert!(guard().run("check").says("(process 1"));
        drop(file);
        let agent = Container::start(&[(PODS, "/pods", HOST_TO_CONTAINER)]);
        let holder = agent.enter(|| sleep_in(&point.replace(PODS, "/pods")));
        assert!(nix::mount::umount(&*point).is_err());
        assert_is_freed(node, &format!("is in use by sleep (process {}", holder.id()));
    });
}

#[test]
fn a_volume_is_called_unused_only_after_a_search_of_every_process() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        let (crowded, point) =
            (mount_volume(&in_pod("volumes/kubernetes.io~nfs/crowded")), other_volume());
        let is_called_unused = |guard: Guard| {
            let check = guard.run("check");
            assert_eq!(check.causes(), STUCK);
            check.says("that no process uses")
        };
        assert!(is_called_unused(guard()) && !is_called_unused(guard().unprivileged()));
        let _crowd = Vec::from_iter((0..70).map(|_| sleep_in(&crowded)));
        let last = sleep_in(&point);
        assert!(guard().run("check").says(&format!("in use by sleep (process {}", last.id())));
        assert_eq!(follow_remedy(&guard(), "pod-stuck"), STUCK);
        assert_is_freed(node, "and 5 more");
    });
}

#[test]
fn a_pod_with_many_stuck_volumes_is_freed_a_screen_at_a_time() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        torn_down(node, 4);
        let volume = |number| in_pod(&format!("volumes/kubernetes.io~nfs/pvc-{number:036}"));
        (0..20).for_each(|number| bind(DATA, &volume(number)));
        while (0..20).any(|number| volume_at(&volume(number)).is_some()) {
            let before = Table::read().len();
            follow_remedy(&guard(), "pod-stuck");
            assert!(Table::read().len() < before);
        }
    });
}

#[test]
fn a_pod_that_runs_is_starting_or_has_only_just_stopped_is_not_stuck() {
    sandbox(|node| {
        let is_quiet = || guard().run("check").verdicts().is_empty();
        torn_down(node, 4);
        other_volume();
        assert!(is_quiet(), "no kubelet runs");
        let _kubelet = node.start_kubelet();
        assert!(!is_quiet());
        mkdir(&format!("{KUBELET_DIRECTORY}/pod-resources"));
        assert!(is_quiet(), "the kubelet has only just started");
        backdate(&in_pod("../../pod-resources"), 4);
        let process = node.run_in(&node.container(1));
        assert!(is_quiet(), "it is within its grace period");
        drop(process);
        backdate(&in_pod("volumes/kubernetes.io~projected"), 1);
        assert!(is_quiet(), "the kubelet has yet to retry");
        backdate(&in_pod("volumes/kubernetes.io~projected"), 4);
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
fn one_short_command_takes_4096_layers_out_of_an_empty_dir() {
    sandbox_with(SHELL, |node| {
        // `mount-stack` plans a collapse, which the remedy must not take as done.
        for checks in ["stuck-pod", "mount-stack,stuck-pod"] {
            node.reboot();
            let point = format!("{}/data", empty_dir());
            mount_volume(DATA);
            (0..13).for_each(|_| bind(DATA, &point));
            assert_eq!(Table::read().depth(&point), 4096);
            assert_eq!(follow_remedy(&guard().only(checks), "mount-inside-empty-dir"), NOTHING);
            fs::remove_dir_all(empty_dir()).unwrap();
            assert!(volume_at(DATA).is_some());
        }
    });
}

#[test]
fn one_short_command_takes_any_mounts_out_of_an_empty_dir_and_leaves_their_originals() {
    sandbox_with(SHELL, |node| {
        let others = format!("{PODS}/other/volumes/kubernetes.io~nfs");
        for (source, mounts) in [(DATA, 1), (&others, 1), (DATA, 100)] {
            node.reboot();
            mkdir(source);
            let inner = mount_volume(&format!("{source}/inner"));
            let neighbour = mount_volume(&format!("{}-2/inner", empty_dir()));
            make_read_only(&neighbour);
            for number in 0..mounts {
                rbind(source, &format!("{}/it's `a`\\x41\n$(false) é*{number}", empty_dir()));
            }
            assert_eq!(follow_remedy(&guard(), "mount-inside-empty-dir"), NOTHING);
            fs::remove_dir_all(empty_dir()).unwrap();
            assert!(volume_at(&inner).is_some() && volume_at(&neighbour).is_some());
        }
    });
}

#[test]
fn a_volume_that_is_published_twice_is_unmounted_by_its_remedy() {
    sandbox_with(SHELL, |_| {
        let point = csi_volume(DRIVER);
        mount_volume(DATA);
        (0..3).for_each(|_| bind(DATA, &point));
        assert_eq!(follow_remedy(&guard(), "volume-published-twice"), NOTHING);
        assert!(volume_at(&point).is_none() && volume_at(DATA).is_some());
    });
}

#[test]
fn orphaned_cgroups_go_by_their_remedy_and_those_of_pods_stay() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        let uid = |number: u32| format!("{number:08x}{}", &POD[8..]);
        let slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod";
        for driver in ["cgroupfs", "systemd"] {
            let guard = guard().kubelet(&format!("kubelet --cgroup-driver={driver}"));
            let cgroup = |number| match driver {
                "systemd" => format!("{slice}{}.slice/child", uid(number).replace('-', "_")),
                _ if number % 2 == 0 => format!("/kubepods/pod{}/child", uid(number)),
                _ => format!("/kubepods/besteffort/pod{}/child", uid(number)),
            };
            (0..200).for_each(|number| node.create_cgroup(&cgroup(number)));
            mkdir(&format!("{PODS}/{}", uid(0)));
            let _process = node.run_in(&cgroup(1));
            assert!(guard.run("check").says("cgroups (198)"));
            assert_eq!(follow_remedy(&guard, "pod-leftovers"), NOTHING);
            for number in 0..200 {
                let left = node.directories(&cgroup(number)).map(|directory| exists(&directory));
                assert_eq!(left, [number < 2; 2], "{number}");
            }
        }
    });
}

#[test]
fn the_files_of_orphaned_directories_are_moved_aside() {
    sandbox_with(SHELL, |node| {
        let _kubelet = node.start_kubelet();
        for pod in 0..20 {
            let plugin = format!("{PODS}/{pod:036}/volumes/kubernetes.io~nfs");
            write(&format!("{plugin}/share/only-copy"), "");
            [plugin, format!("{PODS}/{pod:036}")].iter().for_each(|path| backdate(path, 4));
        }
        assert_eq!(follow_remedy(&guard(), "pod-leftovers"), ["pod-leftovers"]);
        assert_eq!(follow_remedy(&guard(), "pod-leftovers"), NOTHING);
        let rescued = |pod| format!("{KUBELET_DIRECTORY}/rescued-{pod:036}/kubernetes.io~nfs");
        assert!((0..20).all(|pod| exists(&format!("{}/share/only-copy", rescued(pod)))));
    });
}
