//! When a kubelet is tried, and how long its last trial is remembered: safety rule 15.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Candidate;
use crate::clients::systemd::manager::Loaded;
use crate::facts::Unit;
use crate::facts::trial::{Outcome, Trial};
use crate::os::clock::now;
use crate::os::state::Note;

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;
/// An edit that is under way should raise no alert.
const STILL_SECONDS: i64 = MINUTE;
/// A verdict may rest on a file that the guard does not know of. Shorter than the timer's period,
/// so that its next run asks again.
const CONFIRM_AFTER: i64 = 4 * MINUTE;
/// The wait after one, two, ... trials in a row without a verdict. The last one repeats.
const BACK_OFF: [i64; 7] = [0, 30, MINUTE, 2 * MINUTE, 4 * MINUTE, 8 * MINUTE, 15 * MINUTE];
/// Automatic restarts that are further apart are separate crashes.
const CRASH_LOOP_PERIOD: i64 = 10 * MINUTE;

const LAST_TRIAL: Note<Option<LastTrial>> = Note::secret("/run/kubelet-guard/trial.json");
const LAST_RESTART: Note<Option<Restart>> = Note::secret("/run/kubelet-guard/restart.json");

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// An operator asks.
    Now,
    /// Monitoring asks, every few minutes.
    Daily,
    /// The hook asks, at each start of a crash loop.
    OncePerInputs,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct LastTrial {
    settings: u64,
    checkpoints: u64,
    /// When it ended.
    time: i64,
    trial: Trial,
    /// How many trials of these settings in a row have given no verdict.
    misses: usize,
    /// The last verdict on these settings was a refusal.
    was_refused: bool,
}

/// An automatic restart of the kubelet's unit.
#[derive(PartialEq, Serialize, Deserialize)]
struct Restart {
    time: i64,
    /// Tells another look during the same start from the next start.
    control_pid: u64,
}

impl Schedule {
    /// Calls `try_now` if a trial is due, and otherwise answers from the last one.
    /// `is_what_if` says that the candidate may not be the node's own kubelet.
    pub fn trial(
        self,
        candidate: &Candidate,
        unit: Option<&Unit>,
        is_what_if: bool,
        try_now: impl FnOnce() -> Trial,
    ) -> Result<Trial> {
        let noted = LAST_TRIAL.load();
        // An operator's trial corrects the note, but writes nothing on a node that has none.
        if self == Self::Now && noted.is_none() {
            return Ok(try_now());
        }
        let (settings, checkpoints, last_change) = candidate.with_inputs(|inputs| {
            (inputs.fingerprint(), inputs.fingerprint_of_checkpoints(), inputs.last_change())
        })?;
        let last = noted.filter(|last| last.settings == settings);
        if self == Self::Now {
            let trial = try_now();
            if last.is_some() || !is_what_if {
                LastTrial::default().followed_by(trial.clone(), settings, checkpoints).store();
            }
            return Ok(trial);
        }

        let time = i64::from(now());
        let is_failing = self == Self::OncePerInputs
            || unit.is_some_and(|unit| unit.has_failed || unit.keeps_restarting());
        let last = match last {
            Some(last) if last.stands(time, checkpoints, is_failing) => return Ok(last.trial),
            last => last.unwrap_or_default(),
        };
        if self == Self::Daily && unit.is_some_and(|unit| !unit.is_up()) {
            return Ok(last.keep_doubt(Outcome::NotTried("its unit is not up".into()).into()));
        } else if self == Self::Daily && (0..STILL_SECONDS).contains(&(time - last_change)) {
            return Ok(Outcome::Postponed.into());
        }
        let next = last.followed_by(try_now(), settings, checkpoints);
        next.store();
        Ok(next.trial)
    }

    /// How soon monitoring's next trial is due. None if it was due before `look_began`, in seconds
    /// since 1970: that look could not make it, and an early one would do no better.
    pub fn next_trial(look_began: u32) -> Option<Duration> {
        let last = LAST_TRIAL.load()?;
        let due = last.time + last.lifetime(false);
        let seconds = u64::try_from(due - i64::from(now())).unwrap_or(0);
        (due >= look_began.into()).then_some(Duration::from_secs(seconds))
    }
}

impl LastTrial {
    /// How many seconds it answers for the same inputs. `is_failing` is said of the real kubelet.
    fn lifetime(&self, is_failing: bool) -> i64 {
        if !self.trial.has_verdict() {
            let wait = BACK_OFF[self.misses.clamp(1, BACK_OFF.len()) - 1];
            if is_failing { wait.min(CONFIRM_AFTER) } else { wait }
        } else if is_failing || self.trial.is_refusal() {
            CONFIRM_AFTER
        } else {
            DAY
        }
    }

    fn stands(&self, time: i64, checkpoints: u64, is_failing: bool) -> bool {
        // A running kubelet rewrites its checkpoints all the time, and takes those that it has written.
        let rests_on_checkpoints = is_failing || !self.trial.refused_checkpoints.is_empty();
        (0..self.lifetime(is_failing)).contains(&(time - self.time))
            && (!rests_on_checkpoints || self.checkpoints == checkpoints)
    }

    /// A refusal that cannot be confirmed is no longer an error, but it has not become a pass.
    fn keep_doubt(&self, trial: Trial) -> Trial {
        match trial.outcome {
            Outcome::NotTried(why) if self.was_refused => Outcome::Inconclusive(why).into(),
            _ => trial,
        }
    }

    fn followed_by(&self, trial: Trial, settings: u64, checkpoints: u64) -> Self {
        Self {
            settings,
            checkpoints,
            time: now().into(),
            misses: if trial.has_verdict() { 0 } else { self.misses + 1 },
            was_refused: trial.is_refusal() || self.was_refused && !trial.has_verdict(),
            trial: self.keep_doubt(trial),
        }
    }

    fn store(&self) {
        if let Err(error) = LAST_TRIAL.store(&Some(self.clone())) {
            log::debug!("cannot note the trial: {error}");
        }
    }
}

/// Notes the automatic restart that is under way, and says whether it closely follows another.
///
/// systemd's count alone cannot tell. It includes crashes of months ago, releases before 235 have
/// none, and a failing unit of Type=notify keeps the time of its last good start.
pub fn note_restart(Loaded { unit, control_pid, .. }: &Loaded) -> bool {
    let this = Restart { time: now().into(), control_pid: *control_pid };
    let follows_another = LAST_RESTART.load().is_some_and(|last| {
        last.control_pid != this.control_pid
            && (0..CRASH_LOOP_PERIOD).contains(&(this.time - last.time))
    });
    if let Err(error) = LAST_RESTART.store(&Some(this)) {
        log::debug!("cannot note the restart: {error}");
    }
    unit.keeps_restarting() || follows_another && unit.restarts != Some(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(outcomes: &[Outcome]) -> LastTrial {
        let next =
            |last: LastTrial, outcome: &Outcome| last.followed_by(outcome.clone().into(), 0, 0);
        outcomes.iter().fold(LastTrial::default(), next)
    }

    fn out_of_time() -> Outcome {
        Outcome::Inconclusive(String::new())
    }

    fn without_room() -> Outcome {
        Outcome::NotTried(String::new())
    }

    fn refused() -> Outcome {
        Outcome::Refused(String::new())
    }

    #[test]
    fn a_trial_without_a_verdict_is_retried_at_once_and_then_with_back_off() {
        for miss in [out_of_time(), without_room()] {
            let waits = |is_failing| {
                [1, 2, 3, 6, 100]
                    .map(|count| after(&vec![miss.clone(); count]).lifetime(is_failing))
            };
            assert_eq!(waits(false), [0, 30, 60, 480, 900]);
            assert_eq!(waits(true), [0, 30, 60, 240, 240]);
        }
        let recovered = after(&[out_of_time(), out_of_time(), Outcome::Passed, out_of_time()]);
        assert_eq!(recovered.lifetime(false), 0);
    }

    #[test]
    fn only_a_pass_beside_a_kubelet_that_is_not_failing_lasts_a_day() {
        assert_eq!(after(&[Outcome::Passed]).lifetime(false), DAY);
        assert_eq!(after(&[Outcome::Passed]).lifetime(true), 240);
        assert_eq!(after(&[refused()]).lifetime(false), 240);
    }

    #[test]
    fn a_clock_that_was_set_back_keeps_no_verdict() {
        let last = after(&[Outcome::Passed]);
        assert!(last.stands(last.time, 0, false) && !last.stands(last.time - 1, 0, false));
    }

    #[test]
    fn new_checkpoints_end_a_pass_only_if_the_kubelet_is_failing() {
        let last = after(&[Outcome::Passed]);
        assert!(last.stands(last.time, 1, false) && !last.stands(last.time, 1, true));
    }

    #[test]
    fn a_refusal_that_cannot_be_confirmed_stays_in_doubt_until_a_verdict() {
        let outcome = |outcomes: &[Outcome]| after(outcomes).trial.outcome;
        let in_doubt = outcome(&[refused(), without_room(), without_room()]);
        assert!(matches!(in_doubt, Outcome::Inconclusive(_)));
        assert_eq!(outcome(&[refused(), Outcome::Passed, without_room()]), without_room());
    }
}
