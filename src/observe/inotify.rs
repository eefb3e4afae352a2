//! Whether root has inotify instances and watches left. The kernel tells only by refusing one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::thread;

use anyhow::{Result, anyhow, bail};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::need::Reading;
use super::{host, processes};
use crate::facts::InotifyShortage;
use crate::model::path::BytePath;

/// With fewer instances, kubelet 1.34 has none left for cAdvisor, and exits.
const INSTANCES_OF_A_KUBELET: usize = 5;

impl Reading<'_> {
    pub fn inotify(&mut self, tries_a_watch: bool) {
        self.live.host.inotify = shortage(tries_a_watch).into();
    }
}

fn shortage(tries_a_watch: bool) -> Result<Option<InotifyShortage>> {
    if !geteuid().is_root() {
        bail!("the limits are per user, so it takes root");
    }
    let instances = (0..INSTANCES_OF_A_KUBELET).map(|_| inotify::init(CreateFlags::CLOEXEC));
    let instance = match instances.collect::<Result<Vec<_>, _>>() {
        Ok(mut all) => all.swap_remove(0),
        // The guard's own limit of open files gives the same error.
        Err(Errno::MFILE) if File::open("/").is_ok() => {
            return Ok(Some(used_up("instances", |_| 1)));
        }
        Err(errno) => bail!("inotify_init failed: {errno}"),
    };
    if !tries_a_watch {
        return Ok(None);
    }
    let watch = inotify::add_watch(&instance, "/proc", WatchFlags::DELETE_SELF);
    // Closing an instance that had a watch blocks for some 10 ms.
    let _ = thread::Builder::new().spawn(move || drop(instance));
    match watch {
        Ok(_) => Ok(None),
        Err(Errno::NOSPC) => {
            Ok(Some(used_up("watches", |info| info.matches("inotify wd:").count())))
        }
        Err(errno) => Err(anyhow!("inotify_add_watch failed: {errno}")),
    }
}

/// `count` is given the fdinfo of each instance.
fn used_up(what: &str, count: fn(&str) -> usize) -> InotifyShortage {
    const NAMED: usize = 3;
    let mut by_program = BTreeMap::<_, usize>::new();
    let others =
        processes::all().unwrap_or_default().into_iter().filter(|&pid| pid != std::process::id());
    for (program, held) in others.filter_map(|pid| held_by(pid, count)) {
        *by_program.entry(program).or_default() += held;
    }
    let mut holders: Vec<_> = by_program.into_iter().filter(|holder| holder.1 > 0).collect();
    holders.sort_by_key(|holder| Reverse(holder.1));
    holders.truncate(NAMED);
    let limit = format!("fs.inotify.max_user_{what}");
    InotifyShortage { value: host::sysctl(&limit).ok(), limit, holders }
}

/// The answer only puts names to a finding, so a process that cannot be read is left out.
fn held_by(pid: u32, count: fn(&str) -> usize) -> Option<(BytePath, usize)> {
    fs::metadata(format!("/proc/{pid}")).ok().filter(|stat| stat.uid() == 0)?;
    let is_instance = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|path| path.as_os_str() == "anon_inode:inotify")
    };
    let info = |entry: fs::DirEntry| {
        fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", entry.file_name().display())).ok()
    };
    let instances = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().filter(is_instance);
    let held = instances.filter_map(info).map(|info| count(&info)).sum();
    Some((BytePath::new(fs::read(format!("/proc/{pid}/comm")).ok()?.trim_ascii()), held))
}
