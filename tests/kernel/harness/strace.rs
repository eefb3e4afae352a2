//! Watching the guard's system calls, making them fail, and stopping it between two.

use std::fs;
use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Guard, Need, Outcome, note};

const LOG: &str = "/strace.log";

pub struct Strace;

impl Strace {
    pub const NEED: Need = Need::Program("strace");

    /// `guard` under strace with these options.
    pub fn around(guard: &Guard, options: &str) -> Guard {
        note(&format!("strace {options}"));
        let _ = fs::remove_file(LOG);
        guard.clone().under(&format!("/usr/bin/strace -f -qq -o {LOG} {options}"))
    }

    /// `fault` is in strace's notation, such as `error=EBUSY:when=2`.
    pub fn injecting(guard: &Guard, calls: &str, fault: &str) -> Guard {
        Self::around(guard, &format!("-e trace={calls} -e inject={calls}:{fault}"))
    }

    /// The lines of the latest trace.
    pub fn log() -> Vec<String> {
        fs::read_to_string(LOG).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn has_injected() -> bool {
        Self::log().iter().any(|line| line.contains("(INJECTED)"))
    }

    /// Starts `fix`, and stops it once a thread has made `call` that many times.
    #[track_caller]
    pub fn pause_after(guard: &Guard, call: &str, count: usize) -> Paused {
        Self::pause_with(guard, call, count, &format!("-e trace={call}"))
    }

    /// The same, with more `options`, which must have `call` traced.
    #[track_caller]
    pub fn pause_with(guard: &Guard, call: &str, count: usize, options: &str) -> Paused {
        let options = format!("{options} -e inject={call}:signal=STOP:when={count}");
        let mut strace = Self::around(guard, &options).spawn("fix");
        loop {
            if let Some(line) = Self::log().iter().find(|line| line.contains("stopped by SIGSTOP"))
            {
                let thread = line.split(' ').next().unwrap();
                let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
                let pid =
                    status.lines().find_map(|line| line.strip_prefix("Tgid:\t")?.parse().ok());
                return Paused { strace, guard: Pid::from_raw(pid.unwrap()) };
            }
            assert!(strace.try_wait().unwrap().is_none(), "there is no {call} number {count}");
            sleep(Duration::from_millis(2));
        }
    }
}

pub struct Paused {
    strace: Child,
    guard: Pid,
}

impl Paused {
    pub fn resume(self) -> Outcome {
        self.end_with(Signal::SIGCONT)
    }

    pub fn kill(self) -> Outcome {
        self.end_with(Signal::SIGKILL)
    }

    fn end_with(mut self, signal: Signal) -> Outcome {
        // strace counts calls by thread, so another thread may stop the guard again.
        while self.strace.try_wait().unwrap().is_none() {
            let _ = kill(self.guard, signal);
            sleep(Duration::from_millis(2));
        }
        Outcome::of(self.strace)
    }
}
