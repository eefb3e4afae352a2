//! When a kubelet is tried, and what is remembered of its last trial.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Candidate;
use crate::facts::Unit;
use crate::facts::trial::{Outcome, Trial};
use crate::history::now;
use crate::os::state::Note;

const DAY: i64 = 24 * 3600;
/// An edit that is under way should raise no alert.
const STILL_SECONDS: i64 = 60;
const LAST_TRIAL: Note<Option<LastTrial>> = Note::secret("/run/kubelet-guard/trial.json");

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// An operator asks.
    Now,
    /// Monitoring asks, every few minutes.
    Daily,
    /// The hook asks, after each start that has failed.
    OncePerInputs,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct LastTrial {
    settings: u64,
    checkpoints: u64,
    time: i64,
    trial: Trial,
}

impl Schedule {
    /// Calls `try_now` if a trial is due, and otherwise answers from the last one.
    pub fn trial(
        self,
        candidate: &Candidate,
        unit: Option<&Unit>,
        try_now: impl FnOnce() -> Trial,
    ) -> Result<Trial> {
        if self == Self::Now {
            return Ok(try_now());
        }
        let (settings, checkpoints, last_change) = candidate.with_inputs(|inputs| {
            (inputs.fingerprint(), inputs.fingerprint_of_checkpoints(), inputs.last_change())
        })?;
        let (last, time) =
            (LAST_TRIAL.load().filter(|last| last.settings == settings), i64::from(now()));
        let wait = match self {
            Self::Daily if unit.is_some_and(|unit| !unit.is_up()) => {
                Some(Outcome::NotTried("its unit is not up".into()))
            }
            Self::Daily if (0..STILL_SECONDS).contains(&(time - last_change)) => {
                Some(Outcome::Postponed)
            }
            _ => None,
        };
        // A running kubelet rewrites its checkpoints all the time, and takes those that it has written.
        let stands = |last: &LastTrial| match self {
            Self::Daily if last.trial.refused_checkpoints.is_empty() => {
                wait.is_some() || (0..DAY).contains(&(time - last.time))
            }
            _ => last.checkpoints == checkpoints,
        };
        if let Some(last) = last.filter(stands) {
            return Ok(last.trial);
        } else if let Some(outcome) = wait {
            return Ok(outcome.into());
        }
        let trial = try_now();
        // What has kept a trial from being made, such as a lack of memory, may soon be over.
        if !matches!(trial.outcome, Outcome::NotTried(_))
            && let Err(error) = LAST_TRIAL.store(&Some(LastTrial {
                settings,
                checkpoints,
                time,
                trial: trial.clone(),
            }))
        {
            log::debug!("cannot note the trial: {error}");
        }
        Ok(trial)
    }
}
