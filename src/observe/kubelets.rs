//! Which processes are kubelets, or have one inside: safety rules 4 and 12.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::kubelet::Kubelet;
use super::processes;
use crate::facts::RunningKubelet;
use crate::model::kubelet::DEFAULT_ROOT_DIR;
use crate::os::deadline::Deadline;
use crate::os::reach;
use crate::os::socket::Socket;
use crate::os::trust::{self, Standing};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);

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

/// A kubelet that an unmount here could reach.
pub fn running(kubelet: &Kubelet) -> io::Result<Option<RunningKubelet>> {
    let (binary, main_pid) = (kubelet.binary(), kubelet.main_pid());
    let of_unit = main_pid != 0
        && processes::task_of(main_pid)?.is_some()
        && !processes::ancestors().any(|ancestor| ancestor == main_pid);
    let pid = all(kubelet)?.first().copied().or(of_unit.then_some(main_pid));
    Ok(pid.map(|pid| {
        let installed = binary.and_then(|path| reach::canonicalize(path).ok());
        let is_installed_binary =
            installed.is_none() || installed == fs::read_link(format!("/proc/{pid}/exe")).ok();
        RunningKubelet { pid, is_installed_binary }
    }))
}

/// The processes that are kubelets by their name, flags or sockets. Those called `kubelet` come first.
pub fn all(kubelet: &Kubelet) -> io::Result<Vec<u32>> {
    const NAME_LENGTH: usize = 15;
    let own_name = kubelet
        .binary()
        .and_then(Path::file_name)
        .map(|name| &name.as_bytes()[..name.len().min(NAME_LENGTH)]);
    // A wrapper called `kubelet` may be what started the guard.
    let ancestors: Vec<_> = processes::ancestors().take(3).collect();
    // The kubelet of a nested node has its own mounts and its own processes.
    let is_nested = |pid| {
        ["mnt", "pid"].iter().all(|kind| processes::shares_namespace(pid, kind) == Some(false))
    };
    let (mut named, mut others) = (Vec::new(), Vec::new());
    // A user can make the read of their own command line hang, so theirs are left out first.
    let is_candidate = |pid: &u32| !ancestors.contains(pid) && trust::has_roots_powers(*pid);
    for pid in processes::all()?.into_iter().filter(is_candidate) {
        let Some(task) = processes::task_of(pid)?
            .filter(|task| !task.is_zombie && task.name != b"kubelet-guard")
        else {
            continue;
        };
        let by_flags = || {
            !task.is_blocked
                && processes::command_line(pid).is_ok_and(|words| has_kubelet_flags(&words))
        };
        if task.name.starts_with(b"kubelet") || own_name == Some(&task.name) {
            named.push(pid);
        } else if LAUNCHERS.contains(&&*task.name) || by_flags() {
            others.push(pid);
        }
    }
    named.extend(others);
    named.retain(|&pid| !is_nested(pid) && trust::standing(pid) != Standing::Untrusted);
    if named.is_empty() {
        named.extend(serving_a_socket(kubelet));
    }
    Ok(named)
}

/// Not `docker run` or a shell, whose first argument is no flag.
pub fn has_kubelet_flags(words: &[OsString]) -> bool {
    let is_kubelets = |word: &OsString| {
        KUBELET_FLAGS
            .iter()
            .any(|flag| word.as_bytes().split(|&byte| byte == b'=').next() == Some(flag.as_bytes()))
    };
    words.get(1).is_some_and(|word| word.as_bytes().starts_with(b"--"))
        && words.iter().any(is_kubelets)
}

/// The process that serves one of the kubelet's sockets. The kernel gives 0 for a process in another
/// PID namespace.
fn serving_a_socket(kubelet: &Kubelet) -> Option<u32> {
    connect_to_sockets(kubelet).find_map(|socket| {
        let pid = socket.ok()?.peer_pid().ok()?.try_into().ok()?;
        (pid == 0 || trust::standing(pid) != Standing::Untrusted).then_some(pid)
    })
}

/// Every kubelet has two sockets. The first is in the default directory, whatever --root-dir says.
pub fn connect_to_sockets(kubelet: &Kubelet) -> impl Iterator<Item = io::Result<Socket>> {
    let default = Path::new(DEFAULT_ROOT_DIR);
    let root_dir = kubelet.settings.known().map_or(default, |settings| settings.root_dir.as_path());
    [default.join("device-plugins"), root_dir.join("pod-resources")].into_iter().map(|directory| {
        Socket::connect(&directory.join("kubelet.sock"), Deadline::after(CONNECT_TIMEOUT))
    })
}
