//! Locks on files. The kernel drops one when its process dies, so none is ever stale.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{FlockOperation, Mode, OFlags, flock, fstat, major, minor};
use rustix::io::Errno;

use super::deadline::Deadline;

/// Only root may open the file, so no user can hold the guard up.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?)
}

/// Fails with `TimedOut` if another process still has the lock at the deadline.
pub fn acquire(file: &OwnedFd, deadline: Deadline) -> io::Result<()> {
    loop {
        match flock(file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) if deadline.has_passed() => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Err(Errno::WOULDBLOCK) => sleep(Duration::from_millis(20)),
            locked => return Ok(locked?),
        }
    }
}

/// The process that has the lock on `file`, if /proc/locks shows it.
pub fn holder(file: &OwnedFd) -> Option<u32> {
    let stat = fstat(file).ok()?;
    let name = format!("{:02x}:{:02x}:{}", major(stat.st_dev), minor(stat.st_dev), stat.st_ino);
    let locks = fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, file, ..] if file == name => pid.parse().ok(),
        _ => None,
    })
}
