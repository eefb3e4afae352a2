//! No ordinary user can steer the guard: safety rules 12 and 13.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;

use nix::sys::stat::{Mode, umask};

use crate::harness::*;

fn chmod(path: &str, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Whether `check`, which needs the kubelet's version for this checkpoint, runs `file`.
fn check_runs(file: &str) -> bool {
    write("/var/lib/kubelet/memory_manager_state", "");
    Strace::around(&Guard::bare(), "-e trace=execve,execveat").run("check");
    Strace::log().iter().any(|call| call.contains(file))
}

#[test]
fn a_set_uid_program_names_no_file_to_run() {
    sandbox_with(USERS_TOOLS, |_| {
        write_program("/opt/kubelet", fs::read("/usr/bin/echo").unwrap());
        let by_root = run_as("/opt/rke2", "--kubelet-path=/opt/kubelet", &[]);
        assert!(check_runs("/opt/kubelet"));
        drop(by_root);

        chmod("/opt/rke2", 0o4755);
        let _by_nobody = run_as("/opt/rke2", "--kubelet-path=/opt/kubelet", AS_NOBODY);
        assert!(!check_runs("/opt/kubelet"));
    });
}

#[test]
fn a_file_that_roots_process_names_is_run_only_if_root_alone_can_change_it() {
    sandbox_with(USERS_TOOLS, |_| {
        write_program("/opt/real/kubelet", fs::read("/usr/bin/echo").unwrap());
        symlink("real", "/opt/link").unwrap();
        let _launcher = run_as("/opt/rke2", "--kubelet-path=/opt/link/kubelet", &[]);
        for path in ["/opt", "/opt/real", "/opt/real/kubelet"] {
            assert!(check_runs("/opt/link/kubelet"));
            chown(path, Some(NOBODY), None).unwrap();
            assert!(!check_runs("/opt/link/kubelet"), "{path} is a user's");
            chown(path, Some(0), None).unwrap();
            chmod(path, 0o775);
            assert!(!check_runs("/opt/link/kubelet"), "a group may write {path}");
            chmod(path, 0o755);
        }
    });
}

#[test]
fn only_roots_process_counts_as_a_kubelet_and_it_is_named() {
    sandbox_with(USERS_TOOLS, |node| {
        for (program, flag) in
            [("/opt/kubelet-logs", "-f"), ("/opt/k3s", "a"), ("/opt/b", "--fail-swap-on")]
        {
            bind(&node.directory(&node.container(1)), "/run/m");
            let by_root = run_as(program, flag, &[]);
            assert!(Guard::new().run_idle("fix").says(&format!("as process {}", by_root.0.id())));
            drop(by_root);
            let _by_nobody = run_as(program, flag, AS_NOBODY);
            assert_eq!(Guard::new().repair().verdicts(), ["cgroup-leak fixed"], "{program}");
        }
    });
}

#[test]
fn a_socket_with_a_kubelets_name_elsewhere_counts_for_nothing() {
    sandbox(|node| {
        bind(&node.directory(&node.container(1)), "/run/m");
        mkdir("/var/tmp/device-plugins");
        let _socket = UnixListener::bind("/var/tmp/device-plugins/kubelet.sock").unwrap();
        assert_eq!(Guard::new().repair().verdicts(), ["cgroup-leak fixed"]);
    });
}

#[test]
fn a_users_own_stack_is_neither_a_fault_nor_unmounted() {
    sandbox_with(USERS_TOOLS, |_| {
        let user = Namespace::rootless();
        mkdir("/var/mine");
        user.enter(|| (0..20).for_each(|_| bind("/var/mine", "/var/mine")));
        assert!(Guard::new().run("fix").verdicts().is_empty());
        assert_eq!(user.enter(Table::read).depth("/var/mine"), 20);
    });
}

#[test]
fn a_users_mount_on_a_stack_blocks_no_collapse_and_a_sandboxs_does() {
    sandbox_with(USERS_TOOLS, |node| {
        for (launcher, verdict) in [(AS_NOBODY, "mount-stack fixed"), (&[], "mount-stack warning")]
        {
            node.reboot();
            node.double_token(1);
            let neighbour = Namespace::in_user_namespace(launcher);
            neighbour.enter(|| tmpfs(ACCOUNT));
            (0..5).for_each(|_| bind(TOKEN, ACCOUNT));
            assert_eq!(Guard::new().run("fix --pre-start").verdicts(), [verdict]);
        }
    });
}

#[test]
fn an_enormous_table_in_a_user_namespace_is_not_read_and_blocks_nothing() {
    sandbox_with(USERS_TOOLS, |node| {
        for launcher in [AS_NOBODY, &[]] {
            node.reboot();
            let neighbour = Namespace::in_user_namespace(launcher);
            neighbour.enter(|| {
                make(PRIVATE | RECURSIVE, "/");
                env::set_current_dir("/var").unwrap();
                let name = "d".repeat(250);
                for _ in 0..400 {
                    fs::create_dir(&name).and_then(|()| env::set_current_dir(&name)).unwrap();
                }
                (0..300).for_each(|number| tmpfs(&number.to_string()));
            });
            node.double_token(6);
            let fix = Strace::around(&Guard::new(), "-e trace=read").run("fix");
            assert_eq!(fix.verdicts(), ["mount-stack fixed"]);
            let length = |call: &String| call.rsplit_once("= ")?.1.parse::<usize>().ok();
            assert!(Strace::log().iter().filter_map(length).sum::<usize>() < 15 << 20);
        }
    });
}

#[test]
fn a_user_cannot_hold_the_lock_when_run_is_read_only() {
    sandbox(|node| {
        node.double_token(6);
        tmpfs("/run/kubelet-guard");
        make_read_only("/run/kubelet-guard");
        let root = File::open("/").unwrap();
        root.lock().unwrap();
        assert_eq!(Guard::new().with("--timeout 4").run("fix").verdicts(), ["mount-stack fixed"]);
    });
}

#[test]
fn whoever_holds_the_lock_is_named() {
    sandbox(|_| {
        let _lock = hold_the_lock();
        assert!(Guard::new().with("--timeout 2").run("fix").says("running as process 1"));
    });
}

#[test]
fn the_guards_files_have_their_modes_under_any_umask() {
    sandbox(|node| {
        for mask in [0, 0o077] {
            node.reboot();
            node.double_token(6);
            umask(Mode::from_bits_retain(mask));
            Guard::new().with("--verdict-file /run/verdicts/a").run("fix --pre-start");
            umask(Mode::from_bits_retain(0o022));
            let mode = |path: &str| fs::metadata(path).unwrap().mode() & 0o777;
            let directories = ["/run/verdicts", "/run/kubelet-guard/bin", "/var/lib/kubelet-guard"];
            assert_eq!(directories.map(mode), [0o755; 3]);
            assert_eq!(mode("/var/lib/kubelet-guard/history.jsonl"), 0o644);
        }
    });
}

#[test]
fn nothing_in_a_directory_that_a_user_owns_is_believed_or_put_on_the_path() {
    sandbox(|node| {
        node.double_token(3);
        write("/run/kubelet-guard/unfinished.json", &format!(r#"{{"stacks": [{ACCOUNT:?}]}}"#));
        chown("/run/kubelet-guard", Some(NOBODY), None).unwrap();
        assert!(Guard::new().run_idle("fix --pre-start").verdicts().is_empty());

        chown("/run/kubelet-guard", Some(0), None).unwrap();
        mkdir("/run/kubelet-guard/bin");
        chown("/run/kubelet-guard/bin", Some(NOBODY), None).unwrap();
        Guard::new().run("fix --pre-start");
        assert!(!exists("/run/kubelet-guard/kubelet.env"));
    });
}

#[test]
fn a_sub_path_cannot_fake_another_pods_secret() {
    sandbox(|_| {
        let secret = "pods/victim/volumes/kubernetes.io~secret/key";
        let sub_path = format!("{PODS}/thief/volume-subpaths/data/app/0");
        tmpfs("/var/volume");
        for (directory, is_real) in [("/var/volume", false), (KUBELET_DIRECTORY, true)] {
            mkdir(&format!("{directory}/{secret}"));
            bind(&format!("{directory}/{secret}"), &sub_path);
            assert_eq!(Guard::new().run("check").says("the files of pod victim"), is_real);
            unmount(&sub_path);
        }
    });
}
