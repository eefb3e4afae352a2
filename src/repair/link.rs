//! Putting the `systemd-run` link first on the kubelet's PATH.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::model::systemd::env_file;
use crate::os::link::{ENVIRONMENT_FILE, NAME};
use crate::os::{process, state};

/// Creates the link if it is missing, and returns this process's PATH with its directory first.
pub fn install() -> io::Result<OsString> {
    let directory = directory()?;
    let path = process::search_path();
    let others = env::split_paths(&path).filter(|entry| *entry != directory);
    env::join_paths([directory.clone()].into_iter().chain(others))
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

/// Hands the unit's own PATH, which ExecStartPre= inherits, on to ExecStart= with the link first.
pub fn write_environment_file() -> io::Result<()> {
    let line = env_file::assignment("PATH", install()?.as_bytes());
    state::create_directory()?;
    state::write_atomically(Path::new(ENVIRONMENT_FILE), &line)
}

/// The installed link's directory. An image that holds only the binary gets one under /run.
fn directory() -> io::Result<PathBuf> {
    let guard = env::current_exe()?;
    let installed = guard.ancestors().nth(2).map(|prefix| prefix.join("lib/kubelet-guard/bin"));
    if let Some(installed) = installed.filter(|path| process::is_the_guard(&path.join(NAME))) {
        return Ok(installed);
    }
    let directory = state::create_directory()?.join("bin");
    let link = directory.join(NAME);
    // The kubelet runs whatever it finds in this directory.
    state::own_directory(&directory)?;
    if fs::read_link(&link).ok().as_ref() != Some(&guard) {
        state::replace(&link, |draft| symlink(&guard, draft))?;
    }
    Ok(directory)
}
