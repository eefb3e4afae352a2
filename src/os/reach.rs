//! Paths that a setting, a flag or a unit names. Any of them may lead into a hung NFS or FUSE mount:
//! safety rule 6.
//!
//! Such a path is followed one name at a time, which asks nothing of the filesystem that it enters.
//! Unless that is on a local disk, it must answer a probe before the next step.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, ReadDir};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{self, Component, Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use super::deadline::{Deadline, Wait};
use super::probe::{Answer, Prober};
use super::walk;
use crate::model::path::BytePath;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// Whether each mount, by its id, has answered. One that is hung costs a run one wait.
static ANSWERS: LazyLock<Mutex<BTreeMap<u32, bool>>> = LazyLock::new(|| {
    // No guard runs without these.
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
    let (mut links, mut hung_at) = (0, None);
    loop {
        let mut components = rest.components();
        match components.next() {
            None => break,
            Some(Component::ParentDir) => drop(end.pop()),
            Some(name) => end.push(name),
        }
        rest = components.as_path().into();
        // The links in /proc lead to open files, and not to the paths that they spell.
        let Some(handle) = walk::handle(&end).ok().filter(|_| end != Path::new("/proc")) else {
            break;
        };
        if !answers(&handle, &end) {
            hung_at = Some(end.clone());
            break;
        }
        if let Some(target) = fs::read_link(&end).ok().filter(|_| links < MOST_LINKS) {
            (rest, links) = (target.join(rest), links + 1);
            end.pop();
        }
    }
    end.extend(&rest);
    Route { end, hung_at }
}

/// Where no probe can be made, the filesystem is taken to answer.
fn answers(handle: &OwnedFd, path: &Path) -> bool {
    let Some(mount) = walk::mount_id(handle) else { return true };
    let answers = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&answer) = answers().get(&mount) {
        return answer;
    }
    let is_hung = || {
        let probe = Prober::new().statistics(&format!("mount-{mount}"), &BytePath::from_path(path));
        let answer = probe.and_then(|probe| probe.answer(Deadline::after(Wait::Reply.limit())));
        matches!(answer, Ok(Answer::Hung))
    };
    let answer = walk::is_on_a_disk(handle) || !is_hung();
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
