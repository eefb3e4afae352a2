//! One repair at a time: safety rule 9.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use crate::os::deadline::Deadline;
use crate::os::{lock, progress, state};

pub struct Lock {
    _file: OwnedFd,
}

impl Lock {
    pub fn acquire(deadline: Deadline) -> io::Result<Self> {
        // With /run full or read-only, a directory that always exists has to do.
        let file = state::create_directory()
            .and_then(|directory| lock::open(&directory.join("lock")))
            .or_else(|_| File::open("/").map(OwnedFd::from))?;
        progress::set("waiting for another repair", 0);
        match lock::acquire(&file, deadline) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Err(io::Error::other("another repair is still running"))
            }
            locked => locked.map(|()| Self { _file: file }),
        }
    }
}
