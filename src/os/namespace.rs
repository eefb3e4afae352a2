//! Entering another mount namespace. But for `--host`, a thread does, and ends there.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, panic, thread};

use rustix::fs::{Mode, OFlags, open, openat, statfs};
use rustix::process::{chroot, fchdir};
use rustix::thread::{LinkNameSpaceType, gettid, move_into_link_name_space};

use super::{files, sys};

pub const HOST_MOUNTS: &str = "/proc/1/ns/mnt";

static HAS_JOINED_THE_HOST: AtomicBool = AtomicBool::new(false);

/// The thread that has joined the kubelet's mount namespace, if one has.
static JOINED: OnceLock<i32> = OnceLock::new();

/// The directory in /proc that shows the mounts which the guard judges.
pub fn own_task() -> String {
    JOINED.get().map_or("/proc/self".into(), |thread| format!("/proc/self/task/{thread}"))
}

pub fn is_pinned_at(file: &Path) -> bool {
    const NSFS_MAGIC: i128 = 0x6e73_6673;
    statfs(file).is_ok_and(|it| i128::from(it.f_type) == NSFS_MAGIC)
}

/// Moves the calling thread, and what it starts from now on, into the namespace that `file` pins.
pub fn join(file: &Path) -> io::Result<()> {
    move_into(&File::open(file)?.into())?;
    JOINED.set(gettid().as_raw_nonzero().get()).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

/// Moves the whole process into the mount and cgroup namespaces of process 1, and to their root.
/// The kernel allows that only before a second thread has started.
pub fn join_the_host() -> io::Result<()> {
    // Linux has cgroup namespaces from 4.6.
    let cgroups = files::if_exists(File::open("/proc/1/ns/cgroup"))?;
    let mounts = File::open(HOST_MOUNTS)?;
    if let Some(cgroups) = cgroups {
        move_into_link_name_space(cgroups.as_fd(), Some(LinkNameSpaceType::ControlGroup))?;
    }
    move_into(&mounts.into())?;
    HAS_JOINED_THE_HOST.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn has_joined_the_host() -> bool {
    HAS_JOINED_THE_HOST.load(Ordering::Relaxed)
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

/// Runs `work` in `namespace`, but under the guard's own root, so that /proc is still the guard's.
pub fn run_in<T: Send>(
    namespace: &OwnedFd,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let own_root = open_directory("/")?;
    enter(namespace, || {
        fchdir(&own_root).and_then(|()| chroot("."))?;
        work()
    })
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

fn in_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
