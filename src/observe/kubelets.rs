//! Which processes are kubelets, or have one inside: safety rule 4. In doubt, one counts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use super::{processes, sockets};
use crate::facts::RunningKubelet;
use crate::model::path::contains;

/// Programs that have a kubelet built in, or start one again without systemd.
const LAUNCHERS: &[&[u8]] = &[
    b"hyperkube",
    b"k0s",
    b"k3s",
    b"k3s-server",
    b"k3s-agent",
    b"kubelite",
    b"microshift",
    b"rke2",
];

/// No other program takes these.
const KUBELET_FLAGS: &[&str] = &[
    "--bootstrap-kubeconfig",
    "--cgroup-driver",
    "--cgroups-per-qos",
    "--fail-swap-on",
    "--kubelet-args-file",
    "--kubelet-cgroups",
    "--pod-manifest-path",
];

/// A kubelet that an unmount here could reach. `main_pid` is that of its unit, or 0.
pub fn running(binary: Option<&Path>, main_pid: u32) -> io::Result<Option<RunningKubelet>> {
    let of_unit = main_pid != 0
        && processes::task_of(main_pid)?.is_some()
        && !processes::ancestors().any(|it| it == main_pid);
    let pid = all(binary)?.first().copied().or(of_unit.then_some(main_pid));
    Ok(pid.map(|pid| {
        let installed = binary.and_then(|it| fs::canonicalize(it).ok());
        let is_installed_binary =
            installed.is_none() || installed == fs::read_link(format!("/proc/{pid}/exe")).ok();
        RunningKubelet { pid, is_installed_binary }
    }))
}

/// Each shows itself by its name, its flags or its sockets. Those called `kubelet` come first.
pub fn all(binary: Option<&Path>) -> io::Result<Vec<u32>> {
    const NAME_LENGTH: usize = 15;
    let own_name =
        binary.and_then(Path::file_name).map(|it| &it.as_bytes()[..it.len().min(NAME_LENGTH)]);
    // A wrapper called `kubelet` may be what started the guard.
    let ancestors: Vec<_> = processes::ancestors().take(3).collect();
    // The kubelet of a nested node has its own mounts and its own processes.
    let is_nested = |pid| {
        ["mnt", "pid"].iter().all(|kind| processes::shares_namespace(pid, kind) == Some(false))
    };
    let (mut named, mut others) = (Vec::new(), Vec::new());
    let pids = processes::all()?;
    for &pid in pids.iter().filter(|pid| !ancestors.contains(pid)) {
        let Some(task) =
            processes::task_of(pid)?.filter(|it| !it.is_zombie && it.name != b"kubelet-guard")
        else {
            continue;
        };
        let by_flags = || {
            !task.is_blocked && processes::command_line(pid).is_ok_and(|it| has_kubelet_flags(&it))
        };
        if task.name.starts_with(b"kubelet") || own_name == Some(&task.name) {
            named.push(pid);
        } else if LAUNCHERS.contains(&&*task.name) || by_flags() {
            others.push(pid);
        }
    }
    named.extend(others);
    named.retain(|&pid| !is_nested(pid));
    if named.is_empty() {
        let sockets = sockets::listening()?.into_iter().filter(|it| is_a_kubelets(&it.path));
        // Process 1 stands for a holder that may not be seen.
        named.extend(sockets.take(1).map(|it| sockets::holder(it.inode, &pids).unwrap_or(1)));
    }
    Ok(named)
}

/// Not `docker run` or a shell, whose first argument is no flag.
pub fn has_kubelet_flags(words: &[OsString]) -> bool {
    let is_kubelets = |word: &OsString| {
        KUBELET_FLAGS
            .iter()
            .any(|it| word.as_bytes().split(|&byte| byte == b'=').next() == Some(it.as_bytes()))
    };
    words.get(1).is_some_and(|it| it.as_bytes().starts_with(b"--")) && words.iter().any(is_kubelets)
}

/// Every kubelet serves these two. It binds the second under a temporary name.
fn is_a_kubelets(socket: &[u8]) -> bool {
    socket.ends_with(b"/device-plugins/kubelet.sock") || contains(socket, "/pod-resources/")
}
