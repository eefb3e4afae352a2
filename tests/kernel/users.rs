//! No ordinary user can steer the guard: safety rules 12 and 13.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use crate::harness::*;

const NEEDS: &[Need] = &[Need::Program("echo"), Need::Program("setpriv"), Strace::NEED];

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
    sandbox_with(NEEDS, |_| {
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
    sandbox_with(NEEDS, |_| {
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
