//! What /proc says of other processes.

use std::fs;
use std::iter::successors;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::parent_id;
use std::path::Path;

use super::command::CommandLine;
use super::kernel;
use crate::facts::RunningKubelet;
use crate::model::cgroups::{Hierarchies, UNIFIED};
use crate::model::path::BytePath;

/// Programs that have a kubelet built in.
const EMBEDDERS: &[&[u8]] =
    &[b"hyperkube", b"k3s", b"k3s-server", b"k3s-agent", b"kubelite", b"microshift"];

struct Task {
    name: Vec<u8>,
    is_zombie: bool,
    parent: u32,
    is_realtime: bool,
}

/// Reads /proc/PID/stat, whose second field is the name in parentheses and may hold anything.
fn task(directory: &str) -> Option<Task> {
    let stat = fs::read(format!("{directory}/stat")).ok()?;
    let (start, end) = (memchr::memchr(b'(', &stat)?, memchr::memrchr(b')', &stat)?);
    let fields: Vec<_> = str::from_utf8(&stat[end + 1..]).ok()?.split_whitespace().collect();
    Some(Task {
        name: stat.get(start + 1..end)?.to_vec(),
        is_zombie: *fields.first()? == "Z",
        parent: fields.get(1)?.parse().ok()?,
        is_realtime: matches!(fields.get(38), Some(&("1" | "2"))),
    })
}

fn numbered_entries(directory: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Whether `pid` is in the guard's namespace of this kind, if that may be seen.
pub fn shares_namespace(pid: u32, kind: &str) -> Option<bool> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    Some(namespace("self")? == namespace(&pid.to_string())?)
}

pub fn one_in_each_other_mount_namespace() -> impl Iterator<Item = u32> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let mut seen: foldhash::HashSet<_> = namespace("self").into_iter().collect();
    numbered_entries("/proc")
        .filter(move |pid| namespace(&pid.to_string()).is_some_and(|it| seen.insert(it)))
}

pub fn is_sandboxed_by_systemd() -> bool {
    parent_id() == 1 && shares_namespace(1, "mnt") == Some(false)
}

/// A kubelet that an unmount here could reach. In doubt, one counts.
pub fn running_kubelet(
    command: Option<&CommandLine>,
    hierarchies: &Hierarchies,
) -> Option<RunningKubelet> {
    const NAME_LENGTH: usize = 15;
    let binary = command.and_then(|command| command.binary().ok());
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
        |pid: &u32| task(&format!("/proc/{pid}")).map(|it| it.parent).filter(|&it| it != 0);
    let ancestors: Vec<_> = successors(Some(std::process::id()), parent).take(3).collect();
    let pid = numbered_entries("/proc").find(|pid| {
        task(&format!("/proc/{pid}")).is_some_and(|it| is_kubelet(&it.name) && !it.is_zombie)
            && !ancestors.contains(pid)
            && uses_these_hierarchies(*pid, hierarchies)
    })?;
    let installed = binary.and_then(|it| fs::canonicalize(it).ok());
    let running = fs::read_link(format!("/proc/{pid}/exe")).ok();
    Some(RunningKubelet { pid, is_installed_binary: installed.is_none() || installed == running })
}

/// A kubelet in a container or a sandbox gets this namespace's mounts; that of a nested node,
/// which has its own processes, does not.
fn uses_these_hierarchies(pid: u32, hierarchies: &Hierarchies) -> bool {
    if shares_namespace(pid, "mnt") != Some(false) {
        return true;
    }
    let sees = |point: &BytePath| {
        let device = |root: &str| {
            fs::metadata(Path::new(root).join(point.as_path().strip_prefix("/").ok()?))
                .ok()
                .map(|it| it.dev())
        };
        device(&format!("/proc/{pid}/root")) == device("/")
    };
    shares_namespace(pid, "pid") != Some(false)
        && hierarchies.all.iter().any(|it| sees(&it.mount.point))
}

/// Processes with a real-time thread outside the top cgroup of v2.
pub fn realtime() -> Vec<String> {
    let describe = |pid: u32| {
        let is_below_the_top =
            |(name, cgroup): &(String, BytePath)| name == UNIFIED && **cgroup != *b"/";
        let threads = format!("/proc/{pid}/task");
        let thread = numbered_entries(&threads)
            .filter_map(|tid| task(&format!("{threads}/{tid}")))
            .find(|it| it.is_realtime)?;
        let counts = kernel::cgroups_of(&pid.to_string()).iter().any(is_below_the_top);
        counts.then(|| format!("{} (process {pid})", BytePath::new(thread.name)))
    };
    numbered_entries("/proc").filter_map(describe).collect()
}
