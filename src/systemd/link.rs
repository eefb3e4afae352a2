//! The `systemd-run` link: where it is, and how it gets first on the kubelet's PATH.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::env_file;
use crate::{process, state};

pub const NAME: &str = "systemd-run";

/// The drop-in names this file in EnvironmentFile=.
pub const ENVIRONMENT_FILE: &str = "/run/kubelet-guard/kubelet.env";

/// This process's PATH, with the link's directory first.
pub fn search_path_with_link() -> io::Result<OsString> {
    let directory = directory()?;
    let path = process::search_path();
    let others = env::split_paths(&path).filter(|entry| *entry != directory);
    env::join_paths([directory.clone()].into_iter().chain(others)).map_err(io::Error::other)
}

/// Hands the unit's own PATH, which ExecStartPre= inherits, on to ExecStart= with the link first.
pub fn write_environment_file() -> io::Result<()> {
    let line = env_file::assignment("PATH", search_path_with_link()?.as_bytes());
    state::create_directory()?;
    state::write_atomically(Path::new(ENVIRONMENT_FILE), &line)
}

/// Whether the first systemd-run on `search_path` is the link.
pub fn leads(search_path: &std::ffi::OsStr) -> bool {
    let mut candidates = env::split_paths(search_path).map(|directory| directory.join(NAME));
    candidates.find(|file| file.exists()).is_some_and(|file| process::is_the_guard(&file))
}

/// The installed link's directory. An image that holds only the binary gets one under /run.
fn directory() -> io::Result<PathBuf> {
    let guard = env::current_exe()?;
    let installed = guard.ancestors().nth(2).map(|prefix| prefix.join("lib/kubelet-guard/bin"));
    if let Some(installed) = installed.filter(|it| process::is_the_guard(&it.join(NAME))) {
        return Ok(installed);
    }
    let directory = state::create_directory()?.join("bin");
    let link = directory.join(NAME);
    if fs::read_link(&link).ok().as_ref() != Some(&guard) {
        fs::create_dir_all(&directory)?;
        state::replace(&link, |draft| symlink(&guard, draft))?;
    }
    Ok(directory)
}
