//! How long systemd is waited for.
//!
//! It reads the mount table at each change, and answers nobody meanwhile. On a deep stack that
//! takes it as long as it takes the guard, so the guard's own read counts as time waited.

use std::time::Duration;

use crate::os::deadline::Deadline;

const FULL: Duration = Duration::from_secs(10);
const LEAST: Duration = Duration::from_secs(1);
/// An idle systemd answers within this.
const BRIEF: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Patience {
    run: Deadline,
    limit: Duration,
}

impl Patience {
    pub fn full(run: Deadline) -> Self {
        Self { run, limit: FULL }
    }

    pub fn brief(run: Deadline) -> Self {
        Self { run, limit: BRIEF }
    }

    pub fn after_a_read_of(read_time: Duration, run: Deadline) -> Self {
        Self { run, limit: FULL.saturating_sub(read_time).max(LEAST) }
    }

    /// For a query that starts now.
    pub fn deadline(self) -> Deadline {
        self.run.share(0.25).at_most(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_counts_as_time_waited_but_leaves_time_to_answer() {
        for (read, left) in [(0, 10), (4, 6), (9, 1), (300, 1)] {
            let patience = Patience::after_a_read_of(Duration::from_secs(read), Deadline::NEVER);
            assert_eq!(patience.limit, Duration::from_secs(left));
        }
    }
}
