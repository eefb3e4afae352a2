//! Running each pass as a process of its own, so that a hang or a leak ends with it.

use std::env;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::anyhow;

use super::pass::{GLANCE_TIMEOUT, Kind, Summary};
use super::wait::{Interrupt, Signals};
use crate::os::deadline::Deadline;
use crate::os::process::OWN_EXECUTABLE;

/// Extra time for a pass to report that it has run out of time.
const GRACE: Duration = Duration::from_secs(15);
/// How long a pass may go on when the watcher is stopped. A repair may be killed at any moment.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
const MOST_STUCK: usize = 8;

pub struct Children {
    timeout: Duration,
    /// Passes that were killed, but are stuck in the kernel.
    stuck: Vec<Child>,
}

impl Children {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, stuck: Vec::new() }
    }

    /// A pass that fails has a summary too, which says so.
    pub fn run(&mut self, kind: Kind, signals: &Signals) -> Result<Summary, Interrupt> {
        match self.try_run(kind, signals) {
            Err(Interrupt::Failed(error)) => {
                let trouble = format!("a pass of watch has failed: {error:#}");
                log::error!("{trouble}");
                Ok(Summary::of_trouble(trouble))
            }
            outcome => outcome,
        }
    }

    fn try_run(&mut self, kind: Kind, signals: &Signals) -> Result<Summary, Interrupt> {
        self.stuck.retain_mut(is_running);
        if self.stuck.len() >= MOST_STUCK {
            return Err(anyhow!("too many earlier ones are stuck in the kernel").into());
        }
        let timeout = match kind {
            Kind::Glance => self.timeout.min(GLANCE_TIMEOUT),
            Kind::Look => self.timeout,
        };
        let (socket, other_end) = UnixStream::pair()?;
        // Each pass reads the watcher's own arguments, and the settings as they are by then.
        let child = Command::new(OWN_EXECUTABLE)
            .arg0("kubelet-guard")
            .args(["watch-pass", kind.name()])
            .args(env::args_os().skip(2))
            .stdin(OwnedFd::from(other_end))
            .spawn()?;
        let answer = read_line(socket, signals, Deadline::after(timeout.saturating_add(GRACE)));
        self.end(child);
        Ok(serde_json::from_slice(&answer?)?)
    }

    fn end(&mut self, mut child: Child) {
        if !ends_within(&mut child, TIME_TO_FINISH) {
            if let Err(error) = child.kill() {
                log::warn!("cannot kill a pass: {error}");
            }
            if !ends_within(&mut child, Duration::from_secs(1)) {
                self.stuck.push(child);
            }
        }
    }
}

fn read_line(
    mut socket: UnixStream,
    signals: &Signals,
    deadline: Deadline,
) -> Result<Vec<u8>, Interrupt> {
    let (mut line, mut chunk) = (Vec::new(), [0; 16 * 1024]);
    while !line.ends_with(b"\n") {
        if !signals.await_input(&socket, deadline)? {
            return Err(anyhow!("it did not end in time").into());
        }
        match socket.read(&mut chunk)? {
            0 => return Err(anyhow!("it ended without an answer").into()),
            count => line.extend(&chunk[..count]),
        }
    }
    Ok(line)
}

fn ends_within(child: &mut Child, duration: Duration) -> bool {
    let deadline = Deadline::after(duration);
    while is_running(child) && !deadline.has_passed() {
        sleep(Duration::from_millis(5));
    }
    !is_running(child)
}

fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}
