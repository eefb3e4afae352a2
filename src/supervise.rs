//! Keeping the guard's own trouble from becoming the kubelet's.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::plan::Finding;
use crate::{log, progress};

/// Runs `work` so that neither a hang nor a panic in it can keep the kubelet from starting.
pub fn supervised<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Finding>> {
    // Comparing layers recurses once for each level of nested mounts.
    const STACK_BYTES: usize = 64 << 20;
    let (sender, receiver) = mpsc::channel();
    (thread::Builder::new().stack_size(STACK_BYTES).spawn(move || sender.send(work()).is_ok()))
        .map_err(|error| Finding::unknown(format!("the guard cannot start a thread: {error}")))?;
    let mut pause = Duration::from_secs(1);
    loop {
        match receiver.recv_timeout(pause.min(deadline.remaining())) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Disconnected) => {
                let finding = Finding::unknown(format!(
                    "the guard met a bug of its own while {}",
                    progress::describe()
                ));
                return Err(Box::new(
                    finding
                        .remedy("Please report it, with the output of `kubelet-guard snapshot`."),
                ));
            }
            Err(RecvTimeoutError::Timeout) if deadline.has_passed() => {
                let finding =
                    Finding::unknown(format!("time ran out while {}", progress::describe()));
                return Err(Box::new(
                    finding.remedy("`kubelet-guard fix --timeout 0` has no deadline."),
                ));
            }
            Err(RecvTimeoutError::Timeout) if io::stderr().is_terminal() => {
                log::notice(format_args!("still {}", progress::describe()));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        pause = Duration::from_secs(3);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Severity;

    #[test]
    fn a_panic_and_a_hang_are_unknown() {
        let panicked = supervised(Deadline::NEVER, || panic!("on purpose")).unwrap_err();
        assert!(panicked.summary.contains("bug"));
        let hang = || loop {
            thread::park();
        };
        let hung = supervised::<()>(Deadline::after(Duration::ZERO), hang).unwrap_err();
        assert!(hung.summary.starts_with("time ran out"));
        assert_eq!([panicked.severity, hung.severity], [Severity::Unknown; 2]);
    }
}
