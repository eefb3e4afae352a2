//! Setting a refused checkpoint aside. It is never deleted: safety rule 7.

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, renameat, statat};

use crate::model::path::BytePath;
use crate::os::walk;
use crate::plan::{Reason, name_aside};

pub(super) fn set_aside(path: &BytePath, inode: u64) -> Result<()> {
    let directory = walk::directory(path.directory()).context("cannot open its directory")?;
    let file =
        statat(&directory, path.name(), AtFlags::SYMLINK_NOFOLLOW).context("cannot find it")?;
    ensure!(file.st_ino == inode, Reason::from("it was replaced after it was judged"));
    renameat(&directory, path.name(), &directory, name_aside(path, inode))
        .context("cannot rename it")
}
