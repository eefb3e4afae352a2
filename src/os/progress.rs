//! What the guard is busy with, and how far it is, for an operator who is kept waiting.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

struct Stage {
    subject: Cow<'static, str>,
    done: usize,
    /// How much there is to do and when that began, where it is known.
    extent: Option<(usize, Instant)>,
}

static STAGE: Mutex<Stage> =
    Mutex::new(Stage { subject: Cow::Borrowed("starting"), done: 0, extent: None });
static LAST_ADVANCE: Mutex<Option<Instant>> = Mutex::new(None);

/// `done` counts what the stage has got through.
pub fn set(subject: &'static str, done: usize) {
    *lock(&STAGE) = Stage { subject: subject.into(), done, extent: None };
}

/// Notes that more of a mount table has been read, or that a step of a repair is over.
pub fn note_advance() {
    *lock(&LAST_ADVANCE) = Some(Instant::now());
}

pub fn last_advance() -> Option<Instant> {
    *lock(&LAST_ADVANCE)
}

pub fn describe() -> String {
    let Stage { subject, done, extent } = &*lock(&STAGE);
    match (*done, extent) {
        (0, _) => subject.to_string(),
        (done, None) => format!("{subject} ({done} so far)"),
        (done, Some((total, began))) => {
            format!("{subject} ({})", how_far(done, *total, began.elapsed()))
        }
    }
}

/// A stage whose size is known, so that its end can be estimated. Threads may share it.
pub struct Meter {
    subject: String,
    total: usize,
    began: Instant,
    done: AtomicUsize,
}

impl Meter {
    pub fn start(subject: String, total: usize) -> Self {
        let meter = Self { subject, total, began: Instant::now(), done: AtomicUsize::new(0) };
        meter.advance(0);
        meter
    }

    /// Also makes this the current stage again.
    pub fn advance(&self, amount: usize) {
        let mut stage = lock(&STAGE);
        if stage.subject != self.subject {
            stage.subject = self.subject.clone().into();
        }
        stage.done = self.done.fetch_add(amount, Ordering::Relaxed) + amount;
        stage.extent = Some((self.total, self.began));
    }
}

fn how_far(done: usize, total: usize, elapsed: Duration) -> String {
    let total = total.max(done);
    let seconds = elapsed.as_secs_f64() * (total - done) as f64 / done as f64;
    let left = match seconds {
        ..90.0 => format!("{} s", seconds.ceil().max(1.0)),
        _ => format!("{} min", (seconds / 60.0).round()),
    };
    format!("{}% done, about {left} left", 100 * done / total)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace_so_far() {
        assert_eq!(how_far(1, 4, Duration::from_secs(10)), "25% done, about 30 s left");
        assert_eq!(how_far(10, 100, Duration::from_secs(20)), "10% done, about 3 min left");
        assert_eq!(how_far(5, 4, Duration::from_secs(10)), "100% done, about 1 s left");
    }
}
