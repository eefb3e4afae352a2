//! Watching the guard's system calls, and making them fail.

use std::fs;

use super::{Guard, Need};

const LOG: &str = "/strace.log";

pub struct Strace;

impl Strace {
    pub const NEED: Need = Need::Program("strace");

    /// `guard` under strace with these options.
    pub fn around(guard: &Guard, options: &str) -> Guard {
        let _ = fs::remove_file(LOG);
        guard.clone().under(&format!("/usr/bin/strace -f -qq -o {LOG} {options}"))
    }

    /// The lines of the latest trace.
    pub fn log() -> Vec<String> {
        fs::read_to_string(LOG).unwrap_or_default().lines().map(Into::into).collect()
    }
}
