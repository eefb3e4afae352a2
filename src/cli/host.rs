//! `--host`: acting on the node from a privileged pod.

use std::fs::File;
use std::io;

use anyhow::{Result, anyhow, ensure};

use crate::observe::{container, mountinfo};
use crate::os::deadline::Deadline;
use crate::os::namespace;

const NEEDS: &str =
    "--host needs a privileged container that has the host's PID namespace (hostPID)";

/// From here on every path is the node's, its settings and its lock too. No thread may have started.
pub fn enter() -> Result<()> {
    if is_elsewhere()? { namespace::join_the_host().map_err(cannot_enter) } else { Ok(()) }
}

/// The node's mount table, for a process that stays in its container.
pub fn open_table() -> Result<File> {
    if !is_elsewhere()? {
        return Ok(File::open("/proc/self/mountinfo")?);
    }
    let open = || namespace::open_table_and_root(&File::open(namespace::HOST_MOUNTS)?.into());
    Ok(open().map_err(cannot_enter)?.0)
}

fn is_elsewhere() -> Result<bool> {
    let is_here = container::shares_view_with(1)
        .ok_or_else(|| anyhow!("{NEEDS}: process 1 cannot be seen"))?;
    // A pod's own table is short, and the node's may take minutes.
    let table = || mountinfo::read_own(Deadline::after(mountinfo::SLOW_READ)).0;
    ensure!(
        !(is_here && container::is_table_of_a_pod(&table())),
        "{NEEDS}: process 1 is this pod's own"
    );
    Ok(!is_here)
}

fn cannot_enter(error: io::Error) -> anyhow::Error {
    anyhow!("{NEEDS}: cannot enter the namespaces of process 1: {error}")
}
