//! Entering another mount namespace. A thread does, and ends there, so the guard itself never moves.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::{io, panic, thread};

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::process::{chroot, fchdir};
use rustix::thread::{LinkNameSpaceType, gettid, move_into_link_name_space};

use super::sys;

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
    let inside = || {
        sys::unshare_root_and_directory()?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        work()
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, inside)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
