//! What /proc says of other processes.

use std::iter::successors;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::{fs, io};

use super::{kernel, mountinfo};
use crate::facts::RunningKubelet;
use crate::model::cgroups::UNIFIED;
use crate::model::path::{BytePath, contains};
use crate::os::files::if_exists;

/// Programs that have a kubelet built in.
const EMBEDDERS: &[&[u8]] =
    &[b"hyperkube", b"k3s", b"k3s-server", b"k3s-agent", b"kubelite", b"microshift"];

struct Task {
    name: Vec<u8>,
    is_zombie: bool,
    parent: u32,
    is_realtime: bool,
}

/// Absent once it has ended.
fn task(directory: &str) -> io::Result<Option<Task>> {
    let stat = if_exists(fs::read(format!("{directory}/stat")));
    let stat =
        stat.map_err(|error| io::Error::other(format!("cannot read {directory}/stat: {error}")))?;
    Ok(stat.and_then(|it| parse_stat(&it)))
}

/// The second field is the name in parentheses, and may hold anything.
fn parse_stat(stat: &[u8]) -> Option<Task> {
    let (start, end) = (memchr::memchr(b'(', stat)?, memchr::memrchr(b')', stat)?);
    let fields: Vec<_> = str::from_utf8(&stat[end + 1..]).ok()?.split_whitespace().collect();
    Some(Task {
        name: stat.get(start + 1..end)?.to_vec(),
        is_zombie: *fields.first()? == "Z",
        parent: fields.get(1)?.parse().ok()?,
        is_realtime: matches!(fields.get(38), Some(&("1" | "2"))),
    })
}

pub fn all() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
        .map_err(|error| io::Error::other(format!("cannot list /proc: {error}")))
}

/// A process that has ended has none.
pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    Ok(if_exists(numbered_entries(&format!("/proc/{pid}/task")))?.unwrap_or_default())
}

fn numbered_entries(directory: &str) -> io::Result<Vec<u32>> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    fs::read_dir(directory)?.filter_map(|entry| entry.map(number).transpose()).collect()
}

/// Whether `pid` is in the guard's namespace of this kind, if that may be seen.
pub fn shares_namespace(pid: u32, kind: &str) -> Option<bool> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    Some(namespace("self")? == namespace(&pid.to_string())?)
}

/// Whether systemd started the guard in a mount namespace or a root directory of its own.
pub fn is_sandboxed_by_systemd() -> Result<bool, String> {
    let first_mount = |process| {
        mountinfo::first_mount_id(process)
            .map_err(|error| format!("cannot read {process}/mountinfo: {error}"))
    };
    Ok(parent_id() == 1 && first_mount("/proc/self")? != first_mount("/proc/1")?)
}

/// A kubelet that an unmount here could reach. In doubt, one counts.
pub fn running_kubelet(binary: Option<PathBuf>) -> io::Result<Option<RunningKubelet>> {
    const NAME_LENGTH: usize = 15;
    let own_name = binary
        .as_ref()
        .and_then(|it| it.file_name())
        .map(|it| &it.as_bytes()[..it.len().min(NAME_LENGTH)]);
    let is_kubelet = |name: &[u8]| {
        name.starts_with(b"kubelet") && name != b"kubelet-guard"
            || EMBEDDERS.contains(&name)
            || own_name == Some(name)
    };
    // A wrapper called `kubelet` may be what started the guard.
    let parent =
        |pid: &u32| Some(task(&format!("/proc/{pid}")).ok()??.parent).filter(|&it| it != 0);
    let ancestors: Vec<_> = successors(Some(std::process::id()), parent).take(3).collect();
    // The kubelet of a nested node has its own mounts and its own processes.
    let is_nested =
        |pid| ["mnt", "pid"].iter().all(|kind| shares_namespace(pid, kind) == Some(false));
    for pid in all()?.into_iter().filter(|pid| !ancestors.contains(pid)) {
        let task = task(&format!("/proc/{pid}"))?;
        if task.is_some_and(|it| is_kubelet(&it.name) && !it.is_zombie) && !is_nested(pid) {
            let installed = binary.and_then(|it| fs::canonicalize(it).ok());
            let running = fs::read_link(format!("/proc/{pid}/exe")).ok();
            let is_installed_binary = installed.is_none() || installed == running;
            return Ok(Some(RunningKubelet { pid, is_installed_binary }));
        }
    }
    Ok(None)
}

/// Processes with a real-time thread outside the top cgroup of v2.
pub fn realtime() -> io::Result<Vec<String>> {
    let is_below_the_top =
        |(name, cgroup): &(String, BytePath)| name == UNIFIED && **cgroup != *b"/";
    let mut found = Vec::new();
    for pid in all()? {
        let tasks = threads(pid)?.into_iter().map(|tid| task(&format!("/proc/{pid}/task/{tid}")));
        let tasks: Vec<_> = tasks.collect::<io::Result<_>>()?;
        if let Some(thread) = tasks.into_iter().flatten().find(|it| it.is_realtime)
            && if_exists(kernel::cgroups_of(&pid.to_string()))?
                .iter()
                .flatten()
                .any(is_below_the_top)
        {
            found.push(format!("{} (process {pid})", BytePath::new(thread.name)));
        }
    }
    Ok(found)
}

/// Whether any process is in a pod's cgroup, under whichever driver and root.
pub fn any_is_a_pods() -> io::Result<bool> {
    for pid in all()? {
        let cgroups = if_exists(kernel::cgroups_of(&pid.to_string()))?.unwrap_or_default();
        if cgroups.iter().any(|(_, cgroup)| contains(cgroup, "kubepods")) {
            return Ok(true);
        }
    }
    Ok(false)
}
