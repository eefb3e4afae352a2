//! Setting a refused checkpoint aside. It is never deleted: safety rule 7.

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, renameat, statat};

use crate::model::path::BytePath;
use crate::os::walk;
use crate::plan::{Change, Reason, Step};

impl Step {
    /// `inode` identifies the file that the check judged.
    pub fn set_aside(path: BytePath, inode: u64) -> Self {
        let words = format!("rename {path} to {}", name_aside(&path, inode));
        let file = path.clone();
        Change::new("rename", words, move |now| match (now.find_kubelet)() {
            Some(kubelet) => Err(Reason::from(format!("{kubelet} by now")).into()),
            None => set_aside(&file, inode),
        })
        .on_path(path)
        .into()
    }
}

/// The inode is unique, so the name cannot clash with a file that was set aside earlier.
fn name_aside(path: &BytePath, inode: u64) -> String {
    format!("{}.refused-{inode}", BytePath::new(path.name()))
}

fn set_aside(path: &BytePath, inode: u64) -> Result<()> {
    let directory = walk::directory(path.directory()).context("cannot open its directory")?;
    let file =
        statat(&directory, path.name(), AtFlags::SYMLINK_NOFOLLOW).context("cannot find it")?;
    ensure!(file.st_ino == inode, Reason::from("it was replaced after it was judged"));
    renameat(&directory, path.name(), &directory, name_aside(path, inode))
        .context("cannot rename it")
}
