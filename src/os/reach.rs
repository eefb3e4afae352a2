//! Paths that a setting, a flag or a unit names. Any of them may lead into a hung NFS or FUSE mount:
//! safety rule 6.
//!
//! Such a path is followed one name at a time, which asks nothing of the filesystem that it enters.
//! Unless that is on a local disk, it must answer a probe before the next step.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, ReadDir};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Component, Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::fs::{AtFlags, CWD, FileType, StatVfs, StatxFlags, statx};
use rustix::io::Errno;

use super::deadline::{Deadline, Wait};
use super::probe::{Answer, Prober};
use super::walk;
use crate::model::path::BytePath;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// Whether each mount, by its id, has answered. One that is hung costs a run one wait.
static ANSWERS: LazyLock<Mutex<BTreeMap<u32, bool>>> = LazyLock::new(|| {
    // If one of these hung, the guard would not have got this far.
    let own = ["/", "/run", "/dev", "/sys"]
        .map(|path| walk::mount_id(&walk::handle(path.as_ref()).ok()?));
    Mutex::new(own.into_iter().flatten().map(|mount| (mount, true)).collect())
});

/// Where a path leads.
pub struct Route {
    /// The path with its links followed, as far as they could be.
    pub end: PathBuf,
    /// The mount point at which a filesystem did not answer.
    pub hung_at: Option<PathBuf>,
    /// The symbolic links on the way, each by its real path.
    pub links: Vec<PathBuf>,
}

/// Fails with `TimedOut` if touching `path` would hang. A missing file is no failure.
pub fn confirm(path: &Path) -> io::Result<()> {
    route(path).hung_at.map_or(Ok(()), |point| {
        let why = format!("the filesystem on {} does not answer", BytePath::from_path(point));
        Err(io::Error::new(io::ErrorKind::TimedOut, why))
    })
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    confirm(path).and_then(|()| fs::metadata(path))
}

pub fn symlink_metadata(path: &Path) -> io::Result<Metadata> {
    confirm(path).and_then(|()| fs::symlink_metadata(path))
}

pub fn is_file(path: &Path) -> bool {
    metadata(path).is_ok_and(|stat| stat.is_file())
}

pub fn is_dir(path: &Path) -> bool {
    metadata(path).is_ok_and(|stat| stat.is_dir())
}

pub fn statvfs(path: &Path) -> io::Result<StatVfs> {
    confirm(path).and_then(|()| Ok(rustix::fs::statvfs(path)?))
}

/// Opens a regular file. Opening a named pipe or a device could wait too.
pub fn open(path: &Path) -> io::Result<File> {
    match metadata(path)?.is_file() {
        true => File::open(path),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

pub fn exists(path: &Path) -> io::Result<bool> {
    confirm(path).and_then(|()| fs::exists(path))
}

pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    confirm(path).and_then(|()| fs::canonicalize(path))
}

pub fn read_dir(path: &Path) -> io::Result<ReadDir> {
    confirm(path).and_then(|()| fs::read_dir(path))
}

pub fn route(path: &Path) -> Route {
    let (mut end, mut rest) = (PathBuf::new(), path::absolute(path).unwrap_or(path.into()));
    let (mut links, mut hung_at) = (Vec::new(), None);
    loop {
        let mut components = rest.components();
        match components.next() {
            None => break,
            Some(Component::ParentDir) => drop(end.pop()),
            Some(name) => end.push(name),
        }
        rest = components.as_path().into();
        // The links in /proc lead to open files, and not to the paths that they spell.
        let is_last = rest.as_os_str().is_empty();
        let Some(place) = place_of(&end, is_last).filter(|_| end != Path::new("/proc")) else {
            break;
        };
        if !answers(place, &end) {
            hung_at = Some(end.clone());
            break;
        }
        if let Some(target) = fs::read_link(&end).ok().filter(|_| links.len() < MOST_LINKS) {
            rest = target.join(rest);
            links.push(end.clone());
            end.pop();
        }
    }
    end.extend(&rest);
    Route { end, hung_at, links }
}

/// The filesystem that has a file.
#[derive(Clone, Copy, Default)]
struct Place {
    mount: Option<u32>,
    is_on_a_disk: bool,
}

/// A regular file is never opened, for it may be the lock of a kubelet that has
/// --exit-on-lock-contention. Older kernels tell inotify even of an open with O_PATH.
fn place_of(path: &Path, is_last: bool) -> Option<Place> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    let handle = match statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::MNT_ID) {
        Ok(stat) => {
            let has_mount = stat.stx_mask & StatxFlags::MNT_ID.bits() != 0;
            if has_mount || FileType::from_raw_mode(stat.stx_mode.into()).is_file() {
                let mount = stat.stx_mnt_id.try_into().ok().filter(|_| has_mount);
                return Some(Place { mount, is_on_a_disk: stat.stx_dev_major != 0 });
            }
            walk::handle(path)
        }
        Err(Errno::NOSYS) if is_last => {
            match walk::subdirectory(CWD, path.as_os_str().as_bytes()) {
                Err(Errno::NOTDIR | Errno::LOOP) => return Some(Place::default()),
                handle => handle,
            }
        }
        Err(Errno::NOSYS) => walk::handle(path),
        Err(_) => return None,
    };
    let handle = handle.ok()?;
    Some(Place { mount: walk::mount_id(&handle), is_on_a_disk: walk::is_on_a_disk(&handle) })
}

/// Where no probe can be made, the filesystem is taken to answer.
fn answers(Place { mount, is_on_a_disk }: Place, path: &Path) -> bool {
    let Some(mount) = mount else { return true };
    let answers = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&answer) = answers().get(&mount) {
        return answer;
    }
    let is_hung = || {
        let probe = Prober::new().statistics(&format!("mount-{mount}"), &BytePath::from_path(path));
        let answer = probe.and_then(|probe| probe.answer(Deadline::after(Wait::Reply.limit())));
        matches!(answer, Ok(Answer::Hung))
    };
    let answer = is_on_a_disk || !is_hung();
    answers().insert(mount, answer);
    answer
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_route_follows_links_as_far_as_the_path_exists() {
        let top = tempfile::tempdir().unwrap();
        let top = fs::canonicalize(top.path()).unwrap();
        fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("relative")).unwrap();
        symlink(top.join("a"), top.join("absolute")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        for (path, end) in [("relative/../c/d", "a/c/d"), ("absolute/./b", "a/b"), ("loop", "loop")]
        {
            assert_eq!(route(&top.join(path)).end, top.join(end), "{path}");
        }
    }
}
