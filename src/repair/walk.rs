//! Opening paths without following a symbolic link.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Result;

use crate::model::path::components;

/// O_PATH neither reads the filesystem's root nor triggers an automount.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn directory(path: &[u8]) -> Result<OwnedFd> {
    components(path).try_fold(open("/", HANDLE, Mode::empty())?, subdirectory)
}

pub fn subdirectory(parent: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    openat(parent, name, HANDLE | OFlags::DIRECTORY, Mode::empty())
}

pub fn entry(parent: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    openat(parent, name, HANDLE, Mode::empty())
}

/// A path to what is open, for the system calls that take no descriptor.
pub fn path_of(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
