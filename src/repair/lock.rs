//! One repair at a time. The kernel drops the lock when its process dies, so none is ever stale.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
use rustix::io::Errno;

use crate::os::deadline::Deadline;
use crate::os::{progress, state};

pub struct Lock {
    _file: OwnedFd,
}

impl Lock {
    pub fn acquire(deadline: Deadline) -> io::Result<Self> {
        // Only root may open the file, so no user can hold repairs up. With /run full or
        // read-only, a directory that always exists has to do.
        let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = state::create_directory()
            .and_then(|directory| Ok(open(directory.join("lock"), flags, Mode::RUSR | Mode::WUSR)?))
            .or_else(|_| File::open("/").map(OwnedFd::from))?;
        loop {
            match flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) if deadline.has_passed() => {
                    return Err(io::Error::other("another repair is still running"));
                }
                Err(Errno::WOULDBLOCK) => {
                    progress::set("waiting for another repair", 0);
                    sleep(Duration::from_millis(20));
                }
                locked => return Ok(locked.map(|()| Self { _file: file })?),
            }
        }
    }
}
