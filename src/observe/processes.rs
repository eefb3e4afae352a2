//! What /proc says of other processes.

use std::ffi::{OsStr, OsString};
use std::iter::successors;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::need::Reading;
use super::{kernel, mountinfo};
use crate::model::cgroups::UNIFIED;
use crate::model::path::BytePath;
use crate::model::systemd::syntax::{self, Environment};
use crate::os::files::if_exists;
use crate::os::namespace::own_task;
use crate::os::trust;

impl Reading<'_> {
    pub fn realtime_processes(&mut self) {
        self.live.cgroups.realtime_processes = realtime().into();
        self.live.cgroups.realtime_groups = kernel::has_realtime_groups();
    }
}

pub struct Task {
    pub name: Vec<u8>,
    pub is_zombie: bool,
    /// The task waits in the kernel, and may hold the lock that reading its command line takes.
    pub is_blocked: bool,
    pub parent: u32,
    is_realtime: bool,
}

pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub fn task_of(pid: u32) -> io::Result<Option<Task>> {
    task(&format!("/proc/{pid}"))
}

/// Returns None if the process has exited.
fn task(directory: &str) -> io::Result<Option<Task>> {
    let stat = if_exists(fs::read(format!("{directory}/stat")));
    let stat = stat.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {directory}/stat: {error}"))
    })?;
    Ok(stat.and_then(|stat| parse_stat(&stat)))
}

/// The second field is the name in parentheses, and may hold anything.
fn parse_stat(stat: &[u8]) -> Option<Task> {
    let (start, end) = (memchr::memchr(b'(', stat)?, memchr::memrchr(b')', stat)?);
    let fields: Vec<_> = str::from_utf8(&stat[end + 1..]).ok()?.split_whitespace().collect();
    Some(Task {
        name: stat.get(start + 1..end)?.to_vec(),
        is_zombie: *fields.first()? == "Z",
        is_blocked: *fields.first()? == "D",
        parent: fields.get(1)?.parse().ok()?,
        is_realtime: matches!(fields.get(38), Some(&("1" | "2"))),
    })
}

pub fn all() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
        .map_err(|error| io::Error::new(error.kind(), format!("cannot list /proc: {error}")))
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
    let namespace = |task: &str| fs::read_link(format!("{task}/ns/{kind}")).ok();
    Some(namespace(&own_task())? == namespace(&format!("/proc/{pid}"))?)
}

/// Whether systemd started the guard in a mount namespace or a root directory of its own.
pub fn is_sandboxed_by_systemd() -> Result<bool> {
    let first_mount = |process| {
        mountinfo::first_mount_id(process)
            .with_context(|| format!("cannot read {process}/mountinfo"))
    };
    Ok(parent_id() == 1 && first_mount("/proc/self")? != first_mount("/proc/1")?)
}

/// The guard itself, its parent, and so on.
pub fn ancestors() -> impl Iterator<Item = u32> {
    successors(Some(std::process::id()), |&pid| {
        Some(task_of(pid).ok()??.parent).filter(|&parent| parent != 0)
    })
}

pub fn command_line(pid: u32) -> io::Result<Vec<OsString>> {
    let text = fs::read(format!("/proc/{pid}/cmdline"))?;
    let length = text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    Ok(text[..length].split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect())
}

/// Empty if it may not be read.
pub fn environment(pid: u32) -> Environment {
    let text = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    syntax::variables(text.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect())
}

/// Processes with a real-time thread outside the top cgroup of v2.
fn realtime() -> io::Result<Vec<String>> {
    let is_below_the_top =
        |(name, cgroup): &(String, BytePath)| name == UNIFIED && **cgroup != *b"/";
    let mut found = Vec::new();
    for pid in all()? {
        let tasks = threads(pid)?.into_iter().map(|tid| task(&format!("/proc/{pid}/task/{tid}")));
        let tasks: Vec<_> = tasks.collect::<io::Result<_>>()?;
        if let Some(thread) = tasks.into_iter().flatten().find(|task| task.is_realtime)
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

/// A process that is in a pod's cgroup, under whichever driver and root.
pub fn first_in_a_pod() -> io::Result<Option<u32>> {
    for pid in all()? {
        if if_exists(trust::has_pod_cgroup(pid))? == Some(true) {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}
