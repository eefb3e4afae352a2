//! Touching a path that may hang, from a child process.
//!
//! A thread would not do: one that is stuck in FUSE cannot be killed, and would keep the guard from
//! exiting, with its lock held.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Result, bail};
use clap::ValueEnum;
use rustix::io::Errno;

use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::{process, trust, walk};

#[derive(Clone, Copy, ValueEnum)]
pub enum Question {
    /// Ask the filesystem for its statistics
    Statistics,
    /// Look the path up under the directory that is standard input
    Lookup,
}

pub enum Answer {
    Given(Result<(), Errno>),
    Hung,
}

/// Has no process if the probe of an earlier run is still stuck. That one counts as the answer, so
/// that none pile up.
pub struct Probe(Option<Child>);

/// Knows the filesystems on which probes of earlier runs are stuck.
pub struct Prober(Vec<String>);

impl Prober {
    pub fn new() -> Self {
        // Without the list, each subject is probed anew.
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Self(pids.filter_map(subject_of_a_stuck_probe).collect())
    }

    /// `subject` names the filesystem.
    pub fn statistics(&self, subject: &str, point: &BytePath) -> Result<Probe> {
        self.start("statistics", subject, point, Stdio::null())
    }

    /// `subject` names the mount namespace whose root is `root`.
    pub fn lookup(&self, subject: &str, root: &OwnedFd, path: &BytePath) -> Result<Probe> {
        self.start("lookup", subject, path, root.try_clone()?.into())
    }

    fn start(&self, question: &str, subject: &str, path: &BytePath, input: Stdio) -> Result<Probe> {
        if self.0.iter().any(|stuck| stuck == subject) {
            return Ok(Probe(None));
        }
        let mut command = Command::new(process::OWN_EXECUTABLE);
        command
            .arg0("kubelet-guard")
            .args(["probe-mount", question])
            .arg(path.as_path())
            .arg(subject);
        // The child holds none of the guard's streams open.
        let child = command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Probe(Some(child)))
    }
}

/// SIGKILL stays pending only for a process that is stuck in the kernel.
fn subject_of_a_stuck_probe(pid: u32) -> Option<String> {
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).ok();
    let status = String::from_utf8_lossy(&read("status")?).into_owned();
    let pending = status.lines().rev().find_map(|line| line.strip_prefix("ShdPnd:"))?;
    let is_being_killed =
        u64::from_str_radix(pending.trim(), 16).ok()? & 1 << (libc::SIGKILL - 1) != 0;
    (is_being_killed && trust::has_roots_powers(pid)).then_some(())?;
    match String::from_utf8_lossy(&read("cmdline")?).split_terminator('\0').collect::<Vec<_>>()[..]
    {
        [_, "probe-mount", .., subject] => Some(subject.into()),
        _ => None,
    }
}

impl Probe {
    pub fn answer(self, deadline: Deadline) -> Result<Answer> {
        let Some(mut child) = self.0 else { return Ok(Answer::Hung) };
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if deadline.has_passed() => return Ok(child.kill().map(|()| Answer::Hung)?),
                None => sleep(Duration::from_millis(1)),
            }
        };
        match status.code() {
            Some(0) => Ok(Answer::Given(Ok(()))),
            Some(code) => Ok(Answer::Given(Err(Errno::from_raw_os_error(code)))),
            None => bail!("the probe ended with {status}"),
        }
    }
}

/// The child's side: exits with the error number.
pub fn run(question: Question, path: &Path) -> ExitCode {
    let outcome = match question {
        Question::Statistics => {
            rustix::fs::statfs(path).and_then(|_| rustix::fs::stat(path)).map(drop)
        }
        Question::Lookup => {
            walk::path_under(io::stdin().as_fd(), &BytePath::from_path(path)).map(drop)
        }
    };
    outcome.map_or_else(|errno| ExitCode::from(errno.raw_os_error() as u8), |()| ExitCode::SUCCESS)
}
