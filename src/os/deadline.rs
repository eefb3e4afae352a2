//! Time. A run has one deadline, which is handed down, and each step takes its part of what is left.

use std::time::{Duration, Instant};

use super::progress;

#[derive(Clone, Copy)]
pub struct Deadline(End);

#[derive(Clone, Copy)]
enum End {
    Never,
    At(Instant),
    AfterStall(Stall),
}

/// How long a run may go without advancing.
#[derive(Clone, Copy)]
struct Stall {
    patience: Duration,
    run_began: Instant,
    /// The part of that time which this deadline gets.
    share: f64,
}

/// What a step waits for. Each kind has its own time limit.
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
    /// A launcher that starts its kubelet again.
    Respawn,
    /// Another run of the guard.
    Lock,
}

impl Wait {
    pub const fn limit(self) -> Duration {
        Duration::from_secs(match self {
            Self::Reply => 2,
            Self::Listing => 5,
            Self::Systemd | Self::Respawn => 10,
            Self::Version => 15,
            Self::Trial => 30,
            Self::Lock => u64::MAX,
        })
    }
}

impl Deadline {
    pub const NEVER: Self = Self(End::Never);

    pub fn after(duration: Duration) -> Self {
        Self(Instant::now().checked_add(duration).map_or(End::Never, End::At))
    }

    /// A deadline that is extended while tables are read or repairs made, so only a hang reaches it.
    pub fn after_stall(patience: Duration) -> Self {
        Self(End::AfterStall(Stall { patience, run_began: Instant::now(), share: 1.0 }))
    }

    pub fn remaining(self) -> Duration {
        let end = match self.0 {
            End::Never => return Duration::MAX,
            End::At(end) => end,
            End::AfterStall(stall) => stall.end(progress::last_advance()),
        };
        end.saturating_duration_since(Instant::now())
    }

    /// Whether progress cannot extend it.
    pub fn is_fixed(self) -> bool {
        matches!(self.0, End::At(_))
    }

    pub fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }

    /// A wait takes at most half of what is left, so that no hang can use up the run.
    pub fn for_wait(self, wait: Wait) -> Self {
        let half = if let End::Never = self.0 { Duration::MAX } else { self.remaining() / 2 };
        Self::after(half.min(wait.limit()))
    }

    /// The deadline for reading tables and repairing. It leaves time to write the report.
    pub fn for_work(self) -> Self {
        const SHARE: f64 = 0.8;
        match self.0 {
            End::Never => self,
            End::At(_) => Self::after(self.remaining().mul_f64(SHARE)),
            End::AfterStall(stall) => {
                Self(End::AfterStall(Stall { share: stall.share * SHARE, ..stall }))
            }
        }
    }

    /// An earlier deadline, by `duration` but by no more than half of the remaining time.
    pub fn leaving(self, duration: Duration) -> Self {
        match self.0 {
            End::At(end) => Self(End::At(end - duration.min(self.remaining() / 2))),
            End::Never | End::AfterStall(_) => self,
        }
    }

    pub fn at_most(self, duration: Duration) -> Self {
        Self::after(self.remaining().min(duration))
    }
}

impl Stall {
    /// One unmount of a deep stack, or one comparison of its tables, shows no advance however long it
    /// takes. Both grow with the tables, so a stall may last as long as the work before it did.
    fn end(self, last_advance: Option<Instant>) -> Instant {
        let last = last_advance.map_or(self.run_began, |last| last.max(self.run_began));
        last + self.patience.max(last - self.run_began).mul_f64(self.share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_counted_from_the_last_advance() {
        let began = Instant::now();
        let at = |seconds| began + Duration::from_secs(seconds);
        let stall = Stall { patience: Duration::from_secs(60), run_began: began, share: 1.0 };
        let end = |last| stall.end(last);
        assert_eq!([None, Some(at(10)), Some(at(400))].map(end), [at(60), at(70), at(800)]);
    }
}
