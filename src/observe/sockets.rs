//! Unix sockets that listen, and who holds them.

use std::path::Path;
use std::{fs, io};

use super::processes;
use crate::model::path::BytePath;
use crate::os::files::if_exists;

struct Listener {
    inode: u64,
    /// As it was bound.
    path: BytePath,
}

/// Those in the network namespace of process 1.
fn listening() -> io::Result<Vec<Listener>> {
    const ACCEPTS_CONNECTIONS: &[u8] = b"00010000";
    let listener = |line: &[u8]| {
        let mut words = line.split(|&byte| byte == b' ').filter(|it| !it.is_empty());
        words.nth(3).filter(|it| *it == ACCEPTS_CONNECTIONS)?;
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
        descriptors.any(|it| fs::read_link(it.path()).is_ok_and(|it| it == Path::new(&link)))
    };
    candidates.iter().copied().find(holds)
}

/// Whether systemd alone holds the socket, so that a connection would start its service.
pub fn awaits_activation(socket: &BytePath) -> io::Result<bool> {
    let real = |path: &BytePath| fs::canonicalize(path.as_path()).ok();
    let is_systemd = || fs::read("/proc/1/comm").is_ok_and(|it| it == b"systemd\n");
    let Some(wanted) = real(socket).filter(|_| is_systemd()) else { return Ok(false) };
    let is_it = |it: &Listener| {
        Some(it.path.name()) == wanted.file_name().map(|it| it.as_encoded_bytes())
            && real(&it.path).as_ref() == Some(&wanted)
    };
    let Some(held) =
        listening()?.into_iter().filter(is_it).find(|it| holder(it.inode, &[1]).is_some())
    else {
        return Ok(false);
    };
    let mut services = processes::all()?;
    services.retain(|&pid| matches!(processes::task_of(pid), Ok(Some(task)) if task.parent == 1));
    Ok(holder(held.inode, &services).is_none())
}
