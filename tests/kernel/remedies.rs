//! Remedies work when they are pasted. Those of `stuck-pod` are in stuck_pods.rs, and those that
//! need real controllers or change the whole machine are in tests/e2e/cases/remedies.sh.

use std::fs;
use std::os::unix::fs::symlink;

use nix::mount::MsFlags;

use crate::harness::*;

const NOTHING: [&str; 0] = [];
const DATA: &str = "/var/data";

/// Lets a bare `kubelet-guard` find a kubelet with `flags`. Returns a guard that runs only `checks`.
fn node_with(flags: &str, checks: &'static str) -> Guard {
    let unit = format!("[Service]\nExecStart=/usr/bin/kubelet {flags}\n");
    write("/etc/systemd/system/kubelet.service", &unit);
    write("/etc/default/kubelet-guard", "KUBELET_GUARD_KUBELET_VERSION=1.30.3\n");
    Guard::new().kubelet("").only(checks)
}

fn with_fuse() -> Vec<Need> {
    [SHELL, &[Need::Fuse]].concat()
}

fn has_its_token() -> bool {
    fs::read_to_string(format!("{TOKEN}/token")).is_ok_and(|token| token == "the token")
}

#[test]
fn for_private_host_paths() {
    sandbox_with(SHELL, |node| {
        for private in [&["/", "/run"][..], &["/run", "/sys/fs/bpf"]] {
            node.reboot();
            tmpfs("/sys/fs/bpf");
            private.iter().for_each(|path| make(PRIVATE, path));
            let guard = node_with("", "mount-propagation");
            assert_eq!(follow_remedy(&guard, "host-path-private"), NOTHING);
        }
    });
}

#[test]
fn for_a_root_directory_that_cannot_be_shared() {
    sandbox_with(SHELL, |node| {
        for (flags, cause) in
            [(MsFlags::MS_UNBINDABLE, "root-dir-unbindable"), (PRIVATE, "root-dir-not-shared")]
        {
            node.reboot();
            let disk = mount_volume("/var/a disk");
            make(flags, &disk);
            symlink(&disk, "/var/link").unwrap();
            make(if flags == PRIVATE { SHARED } else { PRIVATE }, "/var");
            let guard = node_with("--root-dir=/var/link", "mount-propagation");
            assert_eq!(follow_remedy(&guard, cause), NOTHING);
            assert!(volume_at(&disk).is_some());
        }
    });
}

#[test]
fn for_lines_that_the_kubelet_cannot_parse() {
    sandbox_with(SHELL, |_| {
        let guard = node_with("", "mount-table");
        mount_volume(DATA);
        for point in ["a\u{a0}b", "a\u{a0}b/inner", "c\rd", "it's\u{2003}`$(false)`", "e\u{a0}f"] {
            bind(DATA, &format!("/run/{point}"));
            make(PRIVATE, &format!("/run/{point}"));
        }
        assert_eq!(follow_remedy(&guard, "mount-unparsable"), ["mount-unparsable"]);
        assert_eq!(follow_remedy(&guard, "mount-unparsable"), NOTHING);
        assert!(volume_at(DATA).is_some());
    });
}

#[test]
fn for_a_dead_volume_which_leaves_a_live_one_beneath() {
    sandbox_with(&with_fuse(), |node| {
        for (is_hung, layers) in [(true, 1), (false, 1), (true, 3), (false, 20)] {
            node.reboot();
            let guard = node_with("", "dead-mounts").with("--timeout 4");
            make(PRIVATE, "/var");
            mount_volume(TOKEN);
            let _daemon = Some(fuse(TOKEN)).filter(|_| is_hung);
            (1..layers).for_each(|_| try_bind(TOKEN, TOKEN, MsFlags::empty()).unwrap());
            assert_eq!(follow_remedy(&guard, "dead-mount"), NOTHING);
            assert!(volume_at(TOKEN).is_some());
        }
    });
}

#[test]
fn for_dead_mounts_in_an_empty_dir() {
    sandbox_with(&with_fuse(), |node| {
        let empty_dir = &format!("{PODS}/{POD}/volumes/kubernetes.io~empty-dir/work");
        for point in [empty_dir, &format!("{empty_dir}/bucket")] {
            node.reboot();
            let guard = node_with("", "dead-mounts");
            mount_volume(empty_dir);
            mkdir(point);
            (0..3).for_each(|_| drop(fuse(point)));
            assert_eq!(follow_remedy(&guard, "dead-mount"), NOTHING);
            assert!(volume_at(empty_dir).is_some());
        }
    });
}

#[test]
fn for_a_volume_that_is_staged_twice() {
    sandbox_with(SHELL, |_| {
        let guard = node_with("", "mount-stack");
        let staging = format!("{KUBELET_DIRECTORY}/plugins/kubernetes.io/csi/d/1/globalmount");
        mount_volume(DATA);
        (0..3).for_each(|_| bind(DATA, &staging));
        assert_eq!(follow_remedy(&guard, "volume-staged-twice"), NOTHING);
        assert!(Table::read().depth(&staging) == 0 && volume_at(DATA).is_some());
    });
}

#[test]
fn for_a_pile_of_different_mounts() {
    sandbox_with(SHELL, |_| {
        let guard = node_with("", "mount-stack");
        make(PRIVATE | RECURSIVE, "/");
        let volumes = Vec::from_iter((0..32).map(|job| mount_volume(&format!("/var/{job}"))));
        volumes.iter().for_each(|volume| bind(volume, ACCOUNT));
        assert_eq!(follow_remedy(&guard, "pile"), NOTHING);
        assert!(volumes.iter().all(|volume| volume_at(volume).is_some()));
    });
}

#[test]
fn for_a_stack() {
    sandbox_with(SHELL, |node| {
        let guard = node_with("", "mount-stack");
        node.double_token(6);
        assert_eq!(follow_remedy(&guard, "stack"), NOTHING);
        assert!(has_its_token());
    });
}

#[test]
fn for_a_stack_that_something_else_must_leave_first() {
    sandbox_with(SHELL, |node| {
        let guard = node_with("", "mount-stack");
        let follow_after = |first_step: &mut dyn FnMut()| {
            let commands = commands_for(&guard.run("check"), "stack");
            paste(&commands[0]);
            assert_eq!(guard.run("check").causes(), ["stack"], "nothing was in the way");
            first_step();
            paste(&commands[0]);
            assert!(guard.run("check").findings().is_empty() && has_its_token());
        };
        node.double_token(6);
        let mut container = Some(Namespace::slave());
        container.iter().for_each(|container| container.enter(|| tmpfs(ACCOUNT)));
        follow_after(&mut || drop(container.take()));

        make(PRIVATE, ACCOUNT);
        (0..20).for_each(|_| bind(ACCOUNT, ACCOUNT));
        tmpfs(ACCOUNT);
        follow_after(&mut || unmount(ACCOUNT));
    });
}

#[test]
fn for_a_repair_that_waits_for_the_kubelet_in_either_mode() {
    sandbox_with(SHELL, |node| {
        for mode in ["repair", "report"] {
            node.reboot();
            let guard = node_with("", "cgroup-leak");
            let settings = fs::read_to_string("/etc/default/kubelet-guard").unwrap();
            write("/etc/default/kubelet-guard", &format!("{settings}KUBELET_GUARD_MODE={mode}\n"));
            bind(&node.directory(&node.container(1)), "/run/m");
            let kubelet = node.start_kubelet();
            let check = guard.run("check");
            let commands = commands_for(&check, check.causes()[0]);
            drop(kubelet);
            paste(&commands[0]);
            assert_eq!(guard.run("check").causes(), NOTHING);
        }
    });
}

#[test]
fn for_restrictions_that_an_interrupted_collapse_has_lost() {
    sandbox_with(SHELL, |node| {
        let guard = node_with("", "mount-stack");
        node.double_token(6);
        let service = Namespace::hardened_service();
        let can_write = || service.enter(|| fs::write(format!("{ACCOUNT}/new"), "").is_ok());
        trace(&guard, "fix", |call| match call == Call::ChangeMounts && can_write() {
            true => Next::Kill,
            false => Next::Continue,
        });
        assert!(can_write());
        assert_eq!(follow_remedy(&guard, "restrictions-lost"), NOTHING);
        assert!(!can_write() && has_its_token());
    });
}

#[test]
fn for_leaks_and_copies_of_cgroup_mounts() {
    sandbox_with(SHELL, |node| {
        let (guard, healthy) = (node_with("", "cgroup-leak"), Table::read());
        let leak = |number| {
            let rootfs = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
            node.leak_tree(&node.container(number), &format!("{rootfs}/{number:064x}/rootfs"))
        };
        let follow = || {
            let check = guard.run("check");
            assert_eq!(follow_remedy(&guard, check.causes()[0]), NOTHING);
            assert_eq!(Table::read(), healthy);
        };
        (0..100).for_each(|number| drop(leak(number)));
        follow();
        rbind("/sys/fs/cgroup", "/var/lib/machines/test/sys/fs/cgroup");
        follow();

        let container = node.run_in(&node.container(1));
        leak(1);
        let check = guard.run("check");
        let commands = commands_for(&check, check.causes()[0]);
        assert!(check.actions("planned").is_empty());
        drop(container);
        paste(&commands[0]);
        assert_eq!(Table::read(), healthy);
    });
}

#[test]
fn for_a_stray_cgroup_and_for_the_entrypoint_that_makes_it() {
    sandbox_with(SHELL, |node| {
        let guard = node_with("--cgroup-driver=systemd", "nested-kubepods");
        let pod = "/kubepods.slice/kubepods-poda.slice";
        [pod, "/kubepods.slice/kubepods"].iter().for_each(|cgroup| node.create_cgroup(cgroup));
        let check = guard.run("check");
        assert_eq!(follow_remedy(&guard, check.causes()[0]), NOTHING);
        assert_eq!(paste(&commands_for(&check, check.causes()[0])[1]).status, Some(0));
        assert!(guard.run("check").findings().is_empty() && exists(&node.directory(pod)));
    });
}

#[test]
fn for_a_damaged_checkpoint() {
    sandbox_with(SHELL, |_| {
        let guard = node_with("", "checkpoints");
        write(&format!("{KUBELET_DIRECTORY}/cpu_manager_state"), "{");
        assert_eq!(follow_remedy(&guard, "checkpoint-damaged"), NOTHING);
        let files = fs::read_dir(KUBELET_DIRECTORY).unwrap();
        let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
        assert_eq!(Vec::from_iter(texts), ["{"]);
    });
}

#[test]
fn many_faults_on_long_paths_still_fit_a_screen() {
    sandbox(|node| {
        make(PRIVATE | RECURSIVE, "/");
        mount_volume(DATA);
        let volume = |pod: u32, plugin: &str| {
            format!("{PODS}/{pod:036}/volumes/kubernetes.io~{plugin}/pvc-{pod:036}")
        };
        let driver = format!("{KUBELET_DIRECTORY}/plugins/kubernetes.io/csi/disk.csi.example.com");
        for pod in 0..30 {
            (0..16).for_each(|_| bind(DATA, &format!("{}/mount", volume(pod, "csi"))));
            (0..2).for_each(|_| tmpfs(&format!("{driver}/{pod:064}/globalmount")));
            (0..2).for_each(|_| tmpfs(&volume(pod, "secret")));
            tmpfs(&volume(pod, "projected"));
            bind(&volume(0, "projected"), &volume(pod, "projected"));
            tmpfs(&format!("{}/no\u{a0}break", volume(pod, "empty-dir")));
            let leak = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{pod:064}");
            node.leak_tree(&node.container(pod), &format!("{leak}/rootfs"));
            if pod % 2 == 0 {
                tmpfs(&leak);
                tmpfs(&format!("{}/mount", volume(pod, "csi")));
            }
        }
        let guard = Guard::new().only("cgroup-leak,mount-stack,mount-table,stuck-pod");
        assert!(guard.run("check").findings().len() > 6);
        assert_each_finding_fits_a_screen(&guard.output("").run("check").stdout);
    });
}
