//! Unix sockets that listen, and who holds them.

use std::path::Path;
use std::{fs, io};

use super::processes;
use crate::model::path::BytePath;
use crate::os::files::if_exists;
use crate::os::reach;

struct Listener {
    inode: u64,
    /// The path to which the socket was bound.
    path: BytePath,
}

/// The Unix sockets that listen in the network namespace of process 1.
fn listening() -> io::Result<Vec<Listener>> {
    const ACCEPTS_CONNECTIONS: &[u8] = b"00010000";
    let listener = |line: &[u8]| {
        let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        words.nth(3).filter(|flags| *flags == ACCEPTS_CONNECTIONS)?;
        let inode = str::from_utf8(words.nth(2)?).ok()?.parse().ok()?;
        Some(Listener { inode, path: BytePath::new(words.collect::<Vec<_>>().join(&b' ')) })
    };
    let table = if_exists(fs::read("/proc/1/net/unix"))?.unwrap_or_default();
    Ok(table.split(|&byte| byte == b'\n').filter_map(listener).collect())
}

pub fn holder(inode: u64, candidates: &[u32]) -> Option<u32> {
    let link = format!("socket:[{inode}]");
    let holds = |pid: &u32| {
        let mut descriptors =
            fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors
            .any(|entry| fs::read_link(entry.path()).is_ok_and(|path| path == Path::new(&link)))
    };
    candidates.iter().copied().find(holds)
}

/// Whether systemd alone holds the socket, so that a connection would start its service.
pub fn awaits_activation(socket: &BytePath) -> io::Result<bool> {
    let real = |path: &BytePath| reach::canonicalize(path.as_path()).ok();
    let is_systemd = || fs::read("/proc/1/comm").is_ok_and(|name| name == b"systemd\n");
    let Some(wanted) = real(socket).filter(|_| is_systemd()) else { return Ok(false) };
    let is_it = |listener: &Listener| {
        Some(listener.path.name()) == wanted.file_name().map(|name| name.as_encoded_bytes())
            && real(&listener.path).as_ref() == Some(&wanted)
    };
    let Some(held) = listening()?
        .into_iter()
        .filter(is_it)
        .find(|listener| holder(listener.inode, &[1]).is_some())
    else {
        return Ok(false);
    };
    let mut services = processes::all()?;
    services.retain(|&pid| matches!(processes::task_of(pid), Ok(Some(task)) if task.parent == 1));
    Ok(holder(held.inode, &services).is_none())
}
