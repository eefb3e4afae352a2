//! Entering another mount namespace: the whole process for `--host`, and otherwise one thread.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{io, panic, thread};

use rustix::fs::{Mode, OFlags, open, openat, statfs};
use rustix::process::{chroot, fchdir};
use rustix::thread::{LinkNameSpaceType, gettid, move_into_link_name_space};

use super::{files, reach, sys};

/// Comparing layers recurses once for each level of nested mounts.
pub const STACK_BYTES: usize = 64 << 20;
pub const HOST_MOUNTS: &str = "/proc/1/ns/mnt";

thread_local! {
    /// Whether this thread has joined the kubelet's mount namespace.
    static HAS_JOINED: Cell<bool> = const { Cell::new(false) };
}

/// The directory in /proc that shows the mounts which the calling thread judges.
pub fn own_task() -> String {
    match HAS_JOINED.get() {
        true => format!("/proc/self/task/{}", gettid().as_raw_nonzero()),
        false => "/proc/self".into(),
    }
}

pub fn is_pinned_at(file: &Path) -> bool {
    const NSFS_MAGIC: i128 = 0x6e73_6673;
    reach::confirm(file).is_ok()
        && statfs(file).is_ok_and(|stat| i128::from(stat.f_type) == NSFS_MAGIC)
}

/// Moves the calling thread, and what it starts from now on, into the namespace that `file` pins.
pub fn join(file: &Path) -> io::Result<()> {
    move_into(&File::open(file)?.into())?;
    HAS_JOINED.set(true);
    Ok(())
}

/// Moves the whole process into the mount, cgroup and UTS namespaces of process 1, and to their root.
/// The kernel allows that only before a second thread has started.
pub fn join_the_host() -> io::Result<()> {
    // Linux has cgroup namespaces from 4.6.
    let cgroups = files::if_exists(File::open("/proc/1/ns/cgroup"))?;
    let mounts = File::open(HOST_MOUNTS)?;
    let host_name = File::open("/proc/1/ns/uts")?;
    move_into_link_name_space(
        host_name.as_fd(),
        Some(LinkNameSpaceType::HostNameAndNISDomainName),
    )?;
    if let Some(cgroups) = cgroups {
        move_into_link_name_space(cgroups.as_fd(), Some(LinkNameSpaceType::ControlGroup))?;
    }
    move_into(&mounts.into())?;
    Ok(())
}

/// Runs `work` where paths, and the links in them, mean what they do to the process `pid`.
pub fn run_at_root_of<T: Send>(pid: u32, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let (root, directory) = (
        open_directory(&format!("/proc/{pid}/root"))?,
        open_directory(&format!("/proc/{pid}/cwd"))?,
    );
    in_a_thread(|| {
        sys::unshare_root_and_directory()?;
        fchdir(&root).and_then(|()| chroot(".")).and_then(|()| fchdir(&directory))?;
        Ok(work())
    })
}

/// A handle on a directory, which reads nothing from its filesystem.
pub fn open_directory(path: &str) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Moves the calling thread into `namespace`, but under `root`, so that paths keep their meaning.
pub fn visit(namespace: &OwnedFd, root: &OwnedFd) -> io::Result<()> {
    move_into(namespace)?;
    Ok(fchdir(root).and_then(|()| chroot("."))?)
}

/// The whole mount table of `namespace` and its root, whatever its processes see of it.
pub fn open_table_and_root(namespace: &OwnedFd) -> io::Result<(File, OwnedFd)> {
    let threads = open_directory("/proc/self/task")?;
    enter(namespace, || {
        let table = format!("{}/mountinfo", gettid().as_raw_nonzero());
        let table = openat(&threads, table, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok((table.into(), open_directory("/")?))
    })
}

fn enter<T: Send>(
    namespace: &OwnedFd,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    in_a_thread(|| move_into(namespace).and_then(|()| work()))
}

fn move_into(namespace: &OwnedFd) -> io::Result<()> {
    sys::unshare_root_and_directory()?;
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

/// Runs `work` in a thread that ends with it, and so may change its namespace or its root.
pub fn in_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
