//! Keeping a hang or a panic of the guard from delaying the kubelet.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::checks::guard;
use crate::os::deadline::Deadline;
use crate::os::namespace::STACK_BYTES;
use crate::os::progress;
use crate::plan::Finding;
use crate::repair;

const FIRST_PROGRESS: Duration = Duration::from_secs(1);
const LATER_PROGRESS: Duration = Duration::from_secs(3);
/// For a pipe or a file, which keep every line.
const LOGGED_PROGRESS: Duration = Duration::from_secs(10);

/// Runs `work` in a thread, so that neither a hang nor a panic in it can keep the kubelet from
/// starting. A thread that is given up ends with the process.
pub fn supervised<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Finding>> {
    let trouble =
        |cause, summary, remedy: &str| Box::new(Finding::unknown(cause, summary).remedy(remedy));
    let (sender, receiver) = mpsc::channel();
    // A panic drops the sender.
    let worker = move || drop(sender.send(work()));
    (thread::Builder::new().stack_size(STACK_BYTES).spawn(worker)).map_err(|error| {
        trouble(guard::FAILED, format!("the guard cannot start a thread: {error}"), "")
    })?;

    let is_watched = io::stderr().is_terminal();
    let (mut pause, later_pause) = match is_watched {
        true => (FIRST_PROGRESS, LATER_PROGRESS),
        false => (LOGGED_PROGRESS, LOGGED_PROGRESS),
    };
    loop {
        match receiver.recv_timeout(pause.min(deadline.remaining())) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Disconnected) => {
                let summary =
                    format!("the guard met a bug of its own while {}", progress::describe());
                return Err(trouble(
                    guard::FAILED,
                    summary,
                    "Please report it, with a `kubelet-guard snapshot`.",
                ));
            }
            Err(RecvTimeoutError::Timeout) if deadline.has_passed() => {
                let summary = format!("time ran out while {}", progress::describe());
                return Err(trouble(
                    guard::OUT_OF_TIME,
                    summary,
                    "`kubelet-guard fix --timeout 0` has no deadline.",
                ));
            }
            Err(RecvTimeoutError::Timeout) if repair::is_interrupted() => {
                log::info!("stopping as soon as the unmount under way is complete");
            }
            // A run without a fixed deadline reports progress to a pipe or a file too.
            Err(RecvTimeoutError::Timeout) if is_watched || !deadline.is_fixed() => {
                log::info!("still {}", progress::describe());
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        pause = later_pause;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Severity;

    #[test]
    fn a_panic_and_a_hang_are_unknown() {
        let panicked = supervised::<()>(Deadline::NEVER, || panic!("on purpose")).unwrap_err();
        assert_eq!(panicked.cause, guard::FAILED);
        let hang = || loop {
            thread::park();
        };
        let hung = supervised::<()>(Deadline::after(Duration::ZERO), hang).unwrap_err();
        assert_eq!(hung.cause, guard::OUT_OF_TIME);
        assert_eq!([panicked.severity, hung.severity], [Severity::Unknown; 2]);
    }
}
