//! Finding and running other programs.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::{reach, sys};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

pub fn search_path() -> OsString {
    env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or_else(|| DEFAULT_PATH.into())
}

/// Every executable called `name`, on PATH and then in the standard directories.
pub fn executables(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let mut directories: Vec<_> = env::split_paths(&search_path()).collect();
    directories.extend(env::split_paths(DEFAULT_PATH));
    directories.into_iter().map(move |directory| Path::new(".").join(directory).join(&name)).filter(
        |file| reach::metadata(file).is_ok_and(|stat| stat.is_file() && stat.mode() & 0o111 != 0),
    )
}

/// Whether `file` is this program: a link to it, a copy of it or another release of it.
pub fn is_the_guard(file: &Path) -> bool {
    let is_this_binary = || -> io::Result<bool> {
        let (own, other) = (fs::metadata(OWN_EXECUTABLE)?, reach::metadata(file)?);
        Ok((own.dev(), own.ino()) == (other.dev(), other.ino())
            || own.len() == other.len() && fs::read(OWN_EXECUTABLE)? == fs::read(file)?)
    };
    reach::canonicalize(file).is_ok_and(|real| real.ends_with("kubelet-guard"))
        || is_this_binary().unwrap_or(false)
}

/// A command has run to its end, and failed.
#[derive(Debug)]
pub struct Failed(pub ExitStatus);

impl fmt::Display for Failed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "it ended with {}", self.0)
    }
}

/// Runs `command` and returns what it printed. At the deadline it is killed and not waited for,
/// since it may be stuck in the kernel.
pub fn output(command: &mut Command, deadline: Deadline) -> Result<Vec<u8>> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut pipe = child.stdout.take().context("its output is no pipe")?;
    let mut printed = Vec::new();
    let mut chunk = [0; 16 * 1024];
    loop {
        let timeout = Timespec::try_from(deadline.remaining()).ok();
        if deadline.has_passed()
            || poll(&mut [PollFd::new(&pipe, PollFlags::IN)], timeout.as_ref())? == 0
        {
            child.kill()?;
            bail!("it did not answer in time");
        }
        match pipe.read(&mut chunk)? {
            0 => break,
            count => printed.extend(&chunk[..count]),
        }
    }
    match child.wait() {
        Ok(status) if !status.success() => bail!(Failed(status)),
        // Waiting fails only where an inherited SIG_IGN for SIGCHLD has reaped the child already.
        _ => Ok(printed),
    }
}

/// Becomes `command`, or says why not and returns the status that a shell would.
pub fn replace_with(command: &mut Command) -> ExitCode {
    let error = sys::exec(command);
    cannot_run(command.get_program(), &error)
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    log::error!("cannot run {}: {error}", BytePath::from_path(program));
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// A repair keeps three files open for each mount namespace, more than the usual limit allows.
/// Dropping this restores the limit, which the kubelet inherits.
pub struct RaisedFileLimit(Rlimit);

impl RaisedFileLimit {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile);
        // If this fails, a namespace that cannot be opened stops the repair.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self(limit)
    }
}

impl Drop for RaisedFileLimit {
    fn drop(&mut self) {
        // Lowering a limit cannot fail.
        let _ = setrlimit(Resource::Nofile, self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_failing_command_prints_is_no_answer() {
        let run = |script| output(Command::new("sh").args(["-c", script]), Deadline::NEVER);
        assert_eq!(run("echo a").unwrap(), b"a\n");
        assert!(run("echo a; exit 1").is_err());
    }
}
