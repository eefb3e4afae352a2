//! Running a kubelet, systemd or containerd where it can change nothing: safety rule 14.
//!
//! The sandbox is built up from an empty tmpfs, in new mount, PID, network, IPC and UTS namespaces.
//! The program runs there on copies of its files, under a uid that nothing else has.

mod filter;
pub mod init;
mod room;
mod root;
mod runtime;

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

pub use self::room::spare_bytes;
use self::room::{Amounts, Room};
pub use self::root::{Contents, VENDORS_UNITS};
pub use self::runtime::Answers;
use self::runtime::StandIn;
use crate::model::kubelet::eviction::Thresholds;
use crate::model::path::contains;
use crate::model::systemd::syntax::Environment;
use crate::os::deadline::Deadline;
use crate::os::{namespace, process};

/// systemd leaves this uid and gid unused, and it lies within the 65,536 that a container gets.
const TRIAL_ID: u32 = 65521;
/// systemd prints 3 KB for each unit.
const LOG_BYTES_KEPT: usize = 8 << 20;
const CHUNK_BYTES: usize = 64 << 10;
const TIME_BETWEEN_MEASUREMENTS: Duration = Duration::from_millis(20);
/// About three times what a kubelet takes to start.
const LEAST_FOR_A_KUBELET: Amounts = Amounts { bytes: 128 << 20, tasks: 48 };

pub struct Sandbox<'a> {
    pub contents: &'a Contents,
    pub arguments: &'a [OsString],
    pub environment: &'a Environment,
    pub runtime: &'a Answers,
    /// Those of the kubelet that runs on the node.
    pub thresholds: Thresholds,
}

pub struct Transcript {
    /// The end of what the kubelet has printed.
    pub log: String,
    pub ending: Ending,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Exited,
    Started,
    OutOfTime,
    OutOfMemory,
}

/// Ends every process of the sandbox when it is dropped.
struct Running {
    init: Child,
    output: PipeReader,
}

/// Runs a program to its end, and returns what it has printed.
pub fn ask(
    contents: &Contents,
    arguments: &[OsString],
    thresholds: Thresholds,
    deadline: Deadline,
) -> Result<String> {
    let environment = &Environment::from([(b"PATH".into(), process::DEFAULT_PATH.into())]);
    let sandbox =
        Sandbox { contents, arguments, environment, runtime: &Answers::default(), thresholds };
    match sandbox.run(&[], deadline)? {
        Transcript { ending: Ending::OutOfTime, .. } => bail!("it did not answer in time"),
        Transcript { ending: Ending::OutOfMemory, .. } => bail!("it took too much memory"),
        Transcript { log, .. } => Ok(log),
    }
}

impl Sandbox<'_> {
    /// Runs the kubelet until it exits, or prints one of `last_lines`. Fails if the node has no room for it.
    pub fn run(&self, last_lines: &[&str], deadline: Deadline) -> Result<Transcript> {
        let room = Room::open(&self.thresholds)?;
        let allowance = room.allowance(self.contents.bytes()?, LEAST_FOR_A_KUBELET)?;
        let start = || Ok(self.start(&room, allowance));
        let (mut running, listeners) =
            namespace::in_a_thread(start)?.context("cannot set up its sandbox")?;
        let mut runtime = StandIn::new(listeners, self.runtime);
        let (mut log, mut chunk) = (Vec::new(), vec![0; CHUNK_BYTES]);
        let ending = loop {
            if deadline.has_passed() {
                break Ending::OutOfTime;
            }
            room.confirm_some_is_left()?;
            let has_output = running.wait_for_anything(&runtime, deadline)?;
            runtime.serve();
            if !has_output {
                continue;
            }
            match running.output.read(&mut chunk)? {
                0 => break running.ending(&log)?,
                count => log.extend(&chunk[..count]),
            }
            if log.len() > LOG_BYTES_KEPT {
                log.drain(..LOG_BYTES_KEPT / 2);
            }
            // A line may begin in one chunk and end in the next.
            let recent = &log[log.len().saturating_sub(2 * CHUNK_BYTES)..];
            if last_lines.iter().any(|line| contains(recent, line)) {
                break Ending::Started;
            }
        };
        Ok(Transcript { log: String::from_utf8_lossy(&log).into(), ending })
    }

    /// The calling thread ends up in the sandbox, and is of no further use.
    fn start(&self, room: &Room, allowance: Amounts) -> Result<(Running, Vec<UnixListener>)> {
        let listeners = root::enter(self.contents, room)?;
        let (output, writer) = io::pipe()?;
        let variables = self.environment.iter().filter(|(name, _)| !is_for_systemd(name));
        let init = Command::new(root::GUARD)
            .arg0("kubelet-guard")
            .args(["trial-init", &allowance.bytes.to_string(), &allowance.tasks.to_string()])
            .args(self.contents.is_for_systemd.then_some("--hide-namespaces"))
            .args([root::PROGRAM, "--"])
            .args(self.arguments)
            .env_clear()
            .envs(
                variables.map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))),
            )
            .current_dir(&self.contents.working_directory)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        Ok((Running { init, output }, listeners))
    }
}

/// Whether the variable would make the kubelet talk to the service manager.
fn is_for_systemd(variable: &[u8]) -> bool {
    [&b"NOTIFY_SOCKET"[..], b"WATCHDOG_", b"LISTEN_"]
        .iter()
        .any(|start| variable.starts_with(start))
}

impl Running {
    /// Returns whether the kubelet has printed something.
    fn wait_for_anything(&self, runtime: &StandIn, deadline: Deadline) -> io::Result<bool> {
        let mut events = vec![PollFd::new(&self.output, PollFlags::IN)];
        events.extend(runtime.awaited());
        let timeout = Timespec::try_from(deadline.remaining().min(TIME_BETWEEN_MEASUREMENTS)).ok();
        retry_on_intr(|| poll(&mut events, timeout.as_ref()))?;
        Ok(!events[0].revents().is_empty())
    }

    fn ending(&mut self, log: &[u8]) -> Result<Ending> {
        // `wait` would close standard input first, which tells init to give up.
        let _input = self.init.stdin.take();
        match self.init.wait()?.code().and_then(|code| u8::try_from(code).ok()) {
            Some(init::OUT_OF_MEMORY) => Ok(Ending::OutOfMemory),
            Some(init::CANNOT_START) => bail!("{}", String::from_utf8_lossy(log).trim()),
            _ => Ok(Ending::Exited),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The kernel kills a PID namespace with its first process. Both calls fail only if that is gone.
        let _ = self.init.kill().and_then(|()| self.init.wait());
    }
}
