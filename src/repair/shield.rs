//! Keeps a deadline from ending the run between two system calls that belong together.
//!
//! After a kill at that point the next run finishes the step. But after a deadline the kubelet starts
//! at once, before any next run: safety rule 9.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::interrupt;
use crate::plan::Reason;

#[derive(Default)]
pub struct Shield {
    state: Mutex<State>,
    lowered: Condvar,
}

#[derive(Default)]
struct State {
    is_raised: bool,
    is_run_over: bool,
}

/// Lowers the shield when it is dropped.
pub struct Raised<'a>(&'a Shield);

impl Shield {
    /// Fails once the run has been abandoned.
    pub fn raise(&self) -> Result<Raised<'_>, Reason> {
        let mut state = self.state();
        if state.is_run_over {
            return Err(Reason::OutOfTime);
        }
        state.is_raised = true;
        interrupt::hold();
        Ok(Raised(self))
    }

    /// Lets no further step begin, and waits for one that is under way.
    pub fn end_the_run(&self, patience: Duration) {
        let mut state = self.state();
        state.is_run_over = true;
        drop(self.lowered.wait_timeout_while(state, patience, |state| state.is_raised));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        interrupt::release();
        self.0.state().is_raised = false;
        self.0.lowered.notify_all();
    }
}
