//! What the guard believes and runs: safety rules 12 and 13. Any user can choose a process's name,
//! arguments, sockets and mounts, so none of those counts until this module has checked its owner.

use std::fs::{self, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files::is_gone;
use super::{reach, sys};
use crate::model::path::contains;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Root started the process on the node itself. It may name files to read and to run.
    Trusted,
    /// The process is root's, but the guard may not examine it further.
    Unexamined,
    Untrusted,
}

pub fn standing(pid: u32) -> Standing {
    if !has_roots_powers(pid) {
        return Standing::Untrusted;
    }
    let is_trusted = || -> io::Result<bool> {
        Ok(!is_in_a_pod(pid)? && is_in_own_user_namespace(pid)? && uid_at_exec(pid)? == 0)
    };
    match is_trusted() {
        Ok(true) => Standing::Trusted,
        Err(error) if !is_gone(&error) => Standing::Unexamined,
        _ => Standing::Untrusted,
    }
}

/// Whether the real uid is 0 and CAP_SYS_ADMIN is in effect. This is the cheap half of `standing`.
pub fn has_roots_powers(pid: u32) -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let status = match fs::read(format!("/proc/{pid}/status")) {
        Ok(status) => status,
        Err(_) => return fs::metadata(format!("/proc/{pid}")).is_ok_and(|stat| stat.uid() == 0),
    };
    let status = String::from_utf8_lossy(&status);
    let capabilities =
        status_field(&status, "CapEff:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    status_field(&status, "Uid:") == Some("0")
        && capabilities.is_some_and(|mask| mask & CAP_SYS_ADMIN != 0)
}

/// A node can itself be a pod of another cluster. Its process 1 is then in that pod too.
fn is_in_a_pod(pid: u32) -> io::Result<bool> {
    Ok(has_pod_cgroup(pid)? && !has_pod_cgroup(1)?)
}

pub fn has_pod_cgroup(pid: u32) -> io::Result<bool> {
    let cgroups = fs::read(format!("/proc/{pid}/cgroup"))?;
    Ok(contains(&cgroups, "kubepods") && !is_users_cgroup(&cgroups))
}

/// Below their `user@UID.service`, users make and name cgroups as they please.
pub fn is_users_cgroup(path: &[u8]) -> bool {
    contains(path, "/user@")
}

/// Who decides what is mounted in a mount namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NamespaceOwner {
    Root,
    /// Root or the runtime made its user namespace, in which an unprivileged process may mount.
    Sandbox,
    /// An ordinary user made its user namespace, or a process inside a pod did.
    User,
}

/// `members` are the processes in the mount namespace. In doubt, the namespace is root's.
pub fn namespace_owner(namespace: &OwnedFd, members: &[u32]) -> NamespaceOwner {
    let owner = || -> io::Result<NamespaceOwner> {
        let users = fs::File::from(sys::user_namespace_of(namespace)?);
        if users.metadata()?.ino() == fs::metadata("/proc/self/ns/user")?.ino() {
            return Ok(NamespaceOwner::Root);
        }
        // A runtime may create a pod's user namespace under the pod's uid.
        let is_sandbox = match members.iter().any(|&pid| is_in_a_pod(pid).unwrap_or(false)) {
            true => members.iter().any(|&pid| has_privileged_parent(pid)),
            false => sys::creator_of_user_namespace(&users)? == 0,
        };
        Ok(if is_sandbox { NamespaceOwner::Sandbox } else { NamespaceOwner::User })
    };
    owner().unwrap_or(NamespaceOwner::Root)
}

/// The first process of a container is the child of the runtime's shim.
fn has_privileged_parent(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let parent = status_field(&String::from_utf8_lossy(&status), "PPid:").map(str::parse);
    parent.and_then(Result::ok).is_some_and(|parent| {
        has_roots_powers(parent) && is_in_own_user_namespace(parent).unwrap_or(true)
    })
}

/// Old kernels do not escape the name on the first line, so the last match is the kernel's own.
fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().rev().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()
}

fn is_in_own_user_namespace(pid: u32) -> io::Result<bool> {
    match fs::read_link("/proc/self/ns/user") {
        Ok(own) => Ok(fs::read_link(format!("/proc/{pid}/ns/user"))? == own),
        // This kernel has no user namespaces.
        Err(error) if is_gone(&error) => Ok(true),
        Err(error) => Err(error),
    }
}

/// The real uid of whoever started the program. A set-uid program can make its real uid 0 later.
/// AT_SECURE would not do: SELinux and AppArmor set it for root's services too.
fn uid_at_exec(pid: u32) -> io::Result<usize> {
    let vector = fs::read(format!("/proc/{pid}/auxv"))?;
    let words: Vec<_> = vector.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
    let entry = words.chunks_exact(2).find(|entry| entry[0] == libc::AT_UID as usize);
    entry.map(|entry| entry[1]).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Whether root alone can change the file, and what its path leads to.
pub fn is_roots_file(path: &Path) -> bool {
    // The kernel's link leads to the file that runs, whatever has become of its path.
    if path.starts_with("/proc") && path.ends_with("exe") {
        return fs::metadata(path).is_ok_and(|stat| is_roots_entry(&stat));
    }
    // A path that resolves has no loop of links.
    path.is_absolute() && reach::canonicalize(path).is_ok() && is_roots_path(path)
}

fn is_roots_path(path: &Path) -> bool {
    path.ancestors().all(|entry| match fs::symlink_metadata(entry) {
        Ok(stat) if stat.is_symlink() => {
            let target = fs::read_link(entry).map(|target| entry.with_file_name(target));
            stat.uid() == 0 && target.is_ok_and(|target| is_roots_path(&target))
        }
        stat => stat.is_ok_and(|stat| is_roots_entry(&stat)),
    })
}

/// Anybody may add to a sticky directory, but not replace what root has there.
fn is_roots_entry(stat: &Metadata) -> bool {
    is_roots_alone(stat) || stat.uid() == 0 && stat.is_dir() && stat.mode() & libc::S_ISVTX != 0
}

pub fn is_roots_alone(stat: &Metadata) -> bool {
    stat.uid() == 0 && stat.mode() & 0o022 == 0
}
