//! A running `watch`.

use std::fs::{self, File};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Guard, mkdir, note};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Watcher {
    process: Child,
    /// Its standard output and error, as the test's own namespace finds them.
    log: String,
}

impl Watcher {
    pub fn start(guard: &Guard) -> Self {
        let log = File::options()
            .create(true)
            .append(true)
            .open(format!("/watch-{}.log", fastrand::u32(..)))
            .unwrap();
        let process =
            guard.command("watch").stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let watcher = Self { log: format!("/proc/{}/fd/2", process.id()), process };
        watcher.await_words("watching the mount table");
        watcher
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_words(&self, words: &str) {
        eventually(words, || self.said().contains(words));
    }

    /// The process of the pass that runs now.
    pub fn pass(&self) -> Option<Pid> {
        let is_its_child = |pid: &i32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("\nPPid:\t{}\n", self.process.id()))
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.into_iter().find(is_its_child).map(Pid::from_raw)
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn stop(mut self) -> Option<i32> {
        note(&self.said());
        kill(Pid::from_raw(self.process.id() as i32), Signal::SIGTERM).unwrap();
        self.process.wait().unwrap().code()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        note(&self.said());
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    note(&format!("waiting for: {what}"));
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "in vain: {what}");
        sleep(Duration::from_millis(20));
    }
}

/// As another repair does, until the file is dropped.
pub fn hold_the_lock() -> File {
    mkdir("/run/kubelet-guard");
    let file = File::create("/run/kubelet-guard/lock").unwrap();
    file.lock().unwrap();
    file
}
