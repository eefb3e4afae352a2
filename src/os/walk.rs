//! Opening paths without following a symbolic link.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags, open, openat, openat2, statx};
use rustix::io::{Result, fcntl_dupfd_cloexec};

use crate::model::path::{BytePath, components};

/// O_PATH neither reads the filesystem's root nor triggers an automount.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn directory(path: &[u8]) -> Result<OwnedFd> {
    directory_under(open("/", HANDLE, Mode::empty())?, path)
}

pub fn directory_under(root: impl AsFd, path: &[u8]) -> Result<OwnedFd> {
    components(path).try_fold(fcntl_dupfd_cloexec(root, 0)?, subdirectory)
}

/// Opens `path` below `root`. Its last component may be a file.
pub fn path_under(root: impl AsFd, path: &BytePath) -> Result<OwnedFd> {
    match path.directory_and_name() {
        (directory, b"") => directory_under(root, directory),
        (directory, name) => entry(directory_under(root, directory)?, name),
    }
}

/// Opens `path` if the kernel can do so from its caches, without waiting for any filesystem.
/// Linux can from 5.12.
pub fn cached_under(root: &OwnedFd, path: &[u8]) -> Option<OwnedFd> {
    let how = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
    openat2(root, [b".", path].concat(), HANDLE, Mode::empty(), how).ok()
}

/// Follows the links on the way to `path`, but not one at its end.
pub fn handle(path: &Path) -> Result<OwnedFd> {
    open(path, HANDLE, Mode::empty())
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

/// The mount that `handle` is in. It asks nothing of the filesystem, which may hang.
pub fn mount_id(handle: &OwnedFd) -> Option<u32> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    match statx(handle, "", flags, StatxFlags::MNT_ID) {
        Ok(stat) if stat.stx_mask & StatxFlags::MNT_ID.bits() != 0 => {
            stat.stx_mnt_id.try_into().ok()
        }
        _ => mount_id_in(
            &fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?,
        ),
    }
}

/// Whether `handle` is in a filesystem that has a block device. Linux can tell safely from 4.11.
pub fn is_on_a_disk(handle: &OwnedFd) -> bool {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    statx(handle, "", flags, StatxFlags::empty()).is_ok_and(|stat| stat.stx_dev_major != 0)
}

/// `fdinfo` is the text of a file in /proc/PID/fdinfo.
pub fn mount_id_in(fdinfo: &str) -> Option<u32> {
    fdinfo.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}
