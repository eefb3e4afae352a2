//! The start of a service that may be waiting for the guard.

use std::time::{Duration, Instant};

use crate::clients::systemd::Patience;
use crate::clients::systemd::manager::Loaded;
use crate::engine::supervise::supervised;
use crate::observe;
use crate::os::deadline::Deadline;
use crate::os::link;

/// How long systemd waits for an ExecStartPre= by default.
const USUAL_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Start {
    began: Instant,
    pub unit: Option<Loaded>,
}

impl Start {
    pub fn none() -> Self {
        Self { began: Instant::now(), unit: None }
    }

    /// Comes before the run, whose deadline depends on it.
    pub fn ask_systemd(unit: Option<String>) -> Self {
        let (began, deadline) = (Instant::now(), Deadline::after(USUAL_TIMEOUT / 9));
        let answer_by = Patience::full(deadline).deadline();
        let unit = supervised(deadline, move || observe::load_unit(unit.as_deref(), answer_by));
        Self { began, unit: unit.ok().flatten() }
    }

    /// Two thirds of the start timeout.
    pub fn deadline_of_the_run(&self) -> Deadline {
        Deadline::after((self.timeout() * 2 / 3).saturating_sub(self.began.elapsed()))
    }

    /// For each of the two steps that follow the run: its report, and the link.
    pub fn patience(&self) -> Duration {
        self.timeout() / 9
    }

    pub fn is_first_try(&self) -> bool {
        self.waiting().is_some_and(|it| it.is_first_try)
    }

    /// Whether, for all that is known, the guard's PATH is the unit's and the unit reads it back.
    pub fn takes_path(&self) -> bool {
        self.unit.is_none() || self.waiting().is_some_and(|it| link::is_taken_by(&it.service))
    }

    fn timeout(&self) -> Duration {
        self.waiting().and_then(|it| it.start_timeout).unwrap_or(USUAL_TIMEOUT).min(USUAL_TIMEOUT)
    }

    fn waiting(&self) -> Option<&Loaded> {
        self.unit.as_ref().filter(|it| it.waits_for_the_guard())
    }
}
