//! Time. A run has one deadline, which is handed down, and each step takes its part of what is left.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

/// What a step waits for, which sets how long that is worth.
#[derive(Clone, Copy)]
pub enum Wait {
    /// One answer from a socket, a file or a filesystem.
    Reply,
    /// All the containers of the runtime, or the journal of a unit.
    Listing,
    /// systemd answers nobody while it reads the mount table.
    Systemd,
    /// `kubelet --version`.
    Version,
    Trial,
    /// Another run of the guard.
    Lock,
}

impl Wait {
    pub const fn limit(self) -> Duration {
        Duration::from_secs(match self {
            Self::Reply => 2,
            Self::Listing => 5,
            Self::Systemd => 10,
            Self::Version => 15,
            Self::Trial => 30,
            Self::Lock => u64::MAX,
        })
    }
}

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(duration: Duration) -> Self {
        Self(Instant::now().checked_add(duration))
    }

    pub fn remaining(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }

    /// A wait takes at most half of what is left, so that no hang can use up the run.
    pub fn for_wait(self, wait: Wait) -> Self {
        self.part(1, 2).at_most(wait.limit())
    }

    /// Reading mount tables and repairing are the run's real work, and leave only enough for its end.
    pub fn for_work(self) -> Self {
        self.part(4, 5)
    }

    /// An earlier deadline, by `duration` but by no more than half of the remaining time.
    pub fn leaving(self, duration: Duration) -> Self {
        Self(self.0.map(|end| end - duration.min(self.remaining() / 2)))
    }

    pub fn at_most(self, duration: Duration) -> Self {
        Self::after(self.remaining().min(duration))
    }

    fn part(self, numerator: u32, denominator: u32) -> Self {
        Self(self.0.map(|_| Instant::now() + self.remaining() / denominator * numerator))
    }
}
