//! Which processes use a mount, as `lsof` would tell if it could see into every namespace.
//!
//! No file is touched, so a dead server cannot hang the search. What cannot be read is left out.

use std::fs;

use rustix::fs::{Mode, OFlags, open};

use super::need::Reading;
use super::{pods, processes, unit};
use crate::facts::teardown::{Holder, Process};
use crate::model::path::BytePath;
use crate::os::walk;

const MOST_HOLDERS: usize = 64;

impl Reading<'_> {
    pub fn holders(&mut self, mounts: &[(u32, BytePath)]) {
        self.live.holders = of(mounts);
    }
}

/// `mounts` has the id and the mount point of each.
fn of(mounts: &[(u32, BytePath)]) -> Vec<Holder> {
    let holder =
        |pid| Some(Holder { mount_id: mount_in_use(pid, mounts)?, process: describe(pid)? });
    processes::all().unwrap_or_default().into_iter().filter_map(holder).take(MOST_HOLDERS).collect()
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

fn mount_in_use(pid: u32, mounts: &[(u32, BytePath)]) -> Option<u32> {
    let of_link = |name| {
        let handle =
            open(format!("/proc/{pid}/{name}"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        walk::mount_id(&handle.ok()?)
    };
    let of_descriptor =
        |entry: fs::DirEntry| walk::mount_id_in(&fs::read_to_string(entry.path()).ok()?);
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let mut used = ["cwd", "root", "exe"]
        .into_iter()
        .filter_map(of_link)
        .chain(descriptors.filter_map(of_descriptor));
    used.find(|id| mounts.iter().any(|(wanted, _)| wanted == id))
        .or_else(|| mount_of_a_mapping(pid, mounts))
}

fn mount_of_a_mapping(pid: u32, mounts: &[(u32, BytePath)]) -> Option<u32> {
    // A process that waits in the kernel may hold the lock which this read takes.
    processes::task_of(pid).ok()?.filter(|task| !task.is_blocked)?;
    let mappings = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let is_mapped = |point: &BytePath| {
        memchr::memmem::find(&mappings, &[b" ", &**point, b"/"].concat()).is_some()
    };
    mounts.iter().find(|(_, point)| is_mapped(point)).map(|(id, _)| *id)
}
