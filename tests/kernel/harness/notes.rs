//! A record of what a test did, which is shown only if it fails or hangs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, process, thread};

use super::announce;

/// Longer than the guard's own deadline.
const HANG_TIMEOUT: Duration = Duration::from_secs(70);

static NOTES: Mutex<String> = Mutex::new(String::new());
static HAS_NEWS: AtomicBool = AtomicBool::new(true);

pub fn note(text: &str) {
    NOTES.lock().unwrap().extend([text.trim_end(), "\n"]);
    HAS_NEWS.store(true, Ordering::Relaxed);
}

pub fn take_notes() -> String {
    mem::take(&mut NOTES.lock().unwrap())
}

/// Ends the process, and so the sandbox, once the notes stop coming.
pub(super) fn watch_for_a_hang() {
    thread::spawn(|| {
        while HAS_NEWS.swap(false, Ordering::Relaxed) {
            thread::sleep(HANG_TIMEOUT);
        }
        announce(&format!("a test hangs after:\n{}", take_notes()));
        process::exit(1);
    });
}
