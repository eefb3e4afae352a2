//! The moment by which something has to end.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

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

    /// A step's deadline that leaves the rest of the remaining time to later steps.
    pub fn share(self, fraction: f64) -> Self {
        match self.0 {
            Some(_) => Self::after(self.remaining().mul_f64(fraction)),
            None => self,
        }
    }

    /// An earlier deadline, by `duration` but by no more than half of the remaining time.
    pub fn leaving(self, duration: Duration) -> Self {
        Self(self.0.map(|end| end - duration.min(self.remaining() / 2)))
    }

    pub fn at_most(self, duration: Duration) -> Self {
        Self::after(self.remaining().min(duration))
    }
}
