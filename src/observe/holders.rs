//! Which processes use a mount, as `lsof` would tell if it could see into every namespace.
//!
//! No file is touched, so a dead server cannot hang the search.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use foldhash::HashMap;
use rustix::fs::{Mode, OFlags, open};

use super::need::Reading;
use super::{pods, processes, unit};
use crate::facts::teardown::{Holder, MOST_HOLDERS, Process};
use crate::model::path::BytePath;
use crate::os::files::if_exists;
use crate::os::walk;

impl Reading<'_> {
    pub fn holders(&mut self, mounts: &[(u32, BytePath)]) {
        let (holders, is_whole) = Search::new(mounts).run();
        self.live.holders = holders;
        if let Some(teardowns) = self.live.teardowns.known_mut() {
            teardowns.has_searched_every_process = is_whole;
        }
    }
}

pub fn describe(pid: u32) -> Option<Process> {
    let task = processes::task_of(pid).ok()??;
    Some(Process {
        pid,
        name: BytePath::new(task.name),
        is_blocked: task.is_blocked,
        unit: unit::service_of(&pid.to_string()),
        pod: pods::uid_of_process(pid),
    })
}

struct Search<'a> {
    /// For each mount id, how many holders have been found.
    counts: HashMap<u32, usize>,
    /// One mount on each mount point. The list of a process's mappings has only paths.
    by_point: BTreeMap<&'a BytePath, u32>,
}

impl<'a> Search<'a> {
    fn new(mounts: &'a [(u32, BytePath)]) -> Self {
        Self {
            counts: mounts.iter().map(|(id, _)| (*id, 0)).collect(),
            by_point: mounts.iter().map(|(id, point)| (point, *id)).collect(),
        }
    }

    /// Also returns whether every process could be examined.
    fn run(mut self) -> (Vec<Holder>, bool) {
        let Ok(pids) = processes::all() else { return (Vec::new(), false) };
        let (mut holders, mut is_whole) = (Vec::new(), true);
        for pid in pids {
            let mut used = BTreeSet::new();
            if let Err(error) = if_exists(self.add_mounts_in_use(pid, &mut used)) {
                log::debug!("cannot tell which mounts process {pid} uses: {error}");
                is_whole = false;
            }
            for mount_id in used {
                if let Some(count @ ..MOST_HOLDERS) = self.counts.get_mut(&mount_id) {
                    *count += 1;
                    holders.extend(describe(pid).map(|process| Holder { mount_id, process }));
                }
            }
        }
        (holders, is_whole)
    }

    fn add_mounts_in_use(&self, pid: u32, used: &mut BTreeSet<u32>) -> io::Result<()> {
        // A thread can have a directory of its own, and the first one may have ended.
        let mut living = None;
        for thread in processes::threads(pid)? {
            if let Some(mount) = mount_of_link(thread, "cwd")? {
                used.insert(mount);
                used.extend(mount_of_link(thread, "root")?);
                living.get_or_insert(thread);
            }
        }
        let Some(thread) = living else { return Ok(()) };
        for descriptor in fs::read_dir(format!("/proc/{thread}/fdinfo"))? {
            if let Some(text) = if_exists(fs::read(descriptor?.path()))? {
                used.insert(walk::mount_id_in(&String::from_utf8_lossy(&text)).ok_or_else(no_id)?);
            }
        }
        // A thread of the kernel has no program, and no mappings.
        let Some(program) = mount_of_link(thread, "exe")? else { return Ok(()) };
        used.insert(program);
        if processes::task_of(thread)?.is_some_and(|task| task.is_blocked) {
            // It may hold the lock which reading its mappings takes.
            return Err(io::Error::other("it waits in the kernel"));
        }
        let mappings = fs::read(format!("/proc/{thread}/maps"))?;
        let files = mappings.split(|&byte| byte == b'\n');
        let files: BTreeSet<_> =
            files.filter_map(|line| Some(&line[memchr::memchr(b'/', line)?..])).collect();
        for file in files.into_iter().map(BytePath::new) {
            used.extend(
                file.descent().filter_map(|path| self.by_point.get(&BytePath::new(path))).last(),
            );
        }
        Ok(())
    }
}

/// Returns None if the thread has no such link, or has ended.
fn mount_of_link(thread: u32, name: &str) -> io::Result<Option<u32>> {
    let link = format!("/proc/{thread}/{name}");
    let handle = open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(io::Error::from);
    if_exists(handle)?.map(|handle| walk::mount_id(&handle).ok_or_else(no_id)).transpose()
}

fn no_id() -> io::Error {
    io::Error::other("the kernel gives mount ids only from Linux 3.15")
}
