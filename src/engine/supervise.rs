//! Keeping the guard's own trouble from becoming the kubelet's.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use crate::os::deadline::Deadline;
use crate::os::{log, progress};
use crate::plan::Finding;

/// Comparing layers recurses once for each level of nested mounts.
const STACK_BYTES: usize = 64 << 20;
const FIRST_PROGRESS: Duration = Duration::from_secs(1);
const LATER_PROGRESS: Duration = Duration::from_secs(3);

thread_local! {
    static ON_PANIC: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Runs `work` in a thread, so that neither a hang nor a panic in it can keep the kubelet from
/// starting. A thread that is given up ends with the process, which a repair may at any moment.
pub fn supervised<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Box<Finding>> {
    let trouble = |summary, remedy: &str| Box::new(Finding::unknown(summary).remedy(remedy));
    contain_panics();
    let (sender, receiver) = mpsc::channel();
    let worker = move || {
        let on_panic = sender.clone();
        ON_PANIC.set(Some(Box::new(move || drop(on_panic.send(None)))));
        drop(sender.send(Some(work())));
    };
    (thread::Builder::new().stack_size(STACK_BYTES).spawn(worker))
        .map_err(|error| trouble(format!("the guard cannot start a thread: {error}"), ""))?;

    let mut pause = FIRST_PROGRESS;
    loop {
        match receiver.recv_timeout(pause.min(deadline.remaining())) {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) | Err(RecvTimeoutError::Disconnected) => {
                let summary =
                    format!("the guard met a bug of its own while {}", progress::describe());
                return Err(trouble(summary, "Please report it, with a `kubelet-guard snapshot`."));
            }
            Err(RecvTimeoutError::Timeout) if deadline.has_passed() => {
                let summary = format!("time ran out while {}", progress::describe());
                return Err(trouble(summary, "`kubelet-guard fix --timeout 0` has no deadline."));
            }
            Err(RecvTimeoutError::Timeout) if io::stderr().is_terminal() => {
                log::notice(format_args!("still {}", progress::describe()));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        pause = LATER_PROGRESS;
    }
}

/// The release build aborts as soon as a panic's hook returns, so in a worker it never does.
fn contain_panics() {
    const ABORTS: bool = cfg!(panic = "abort");
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            print(panic);
            if let Some(tell_supervisor) = ON_PANIC.take() {
                tell_supervisor();
                if ABORTS {
                    loop {
                        thread::park();
                    }
                }
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Severity;

    #[test]
    fn a_panic_and_a_hang_are_unknown() {
        let panicked = supervised::<()>(Deadline::NEVER, || panic!("on purpose")).unwrap_err();
        assert!(panicked.summary.contains("bug"));
        let hang = || loop {
            thread::park();
        };
        let hung = supervised::<()>(Deadline::after(Duration::ZERO), hang).unwrap_err();
        assert!(hung.summary.starts_with("time ran out"));
        assert_eq!([panicked.severity, hung.severity], [Severity::Unknown; 2]);
    }
}
