//! Ctrl-C during an operator's repair: safety rule 9.
//!
//! It ends the guard at once, except between two system calls that belong together. The next run
//! could finish those too, but whoever interrupts a repair may not start another.

use std::ffi::c_int;
use std::fs;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// The signal that has arrived, or 0.
static PENDING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static MAY_END: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));

/// From now on Ctrl-C, a lost terminal and a plain `kill` wait for a step that is under way.
pub fn defer_interrupts() {
    let ignored = ignored_signals();
    // `nohup` must keep its effect.
    for signal in
        [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| ignored & 1 << (signal - 1) == 0)
    {
        // The handler notes the signal before it looks at `MAY_END`, and `hold` does the reverse, so
        // one of the two always sees the other.
        let registered = flag::register_usize(signal, PENDING.clone(), signal as usize)
            .and_then(|_| flag::register_conditional_default(signal, MAY_END.clone()));
        if let Err(error) = registered {
            log::debug!("cannot handle signal {signal}: {error}");
        }
    }
}

pub fn is_interrupted() -> bool {
    PENDING.load(Ordering::SeqCst) != 0
}

pub(super) fn hold() {
    MAY_END.store(false, Ordering::SeqCst);
    end_if_interrupted();
}

pub(super) fn release() {
    MAY_END.store(true, Ordering::SeqCst);
    end_if_interrupted();
}

fn end_if_interrupted() {
    if let Ok(signal @ 1..) = c_int::try_from(PENDING.load(Ordering::SeqCst)) {
        // It fails only for a signal that it does not know.
        let _ = low_level::emulate_default_handler(signal);
    }
}

/// One bit for each signal, starting with signal 1.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
