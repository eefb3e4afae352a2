//! What checks leave out so that a healthy start is not kept waiting.

use crate::checks::Verdict;
use crate::checks::policy::FailOn;
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::Live;

/// Drops an `unknown` that only the kubelet's version could settle. Meant for checks that repair nothing.
pub fn unless_version_is_deferred(view: &View, verdict: Verdict) -> Verdict {
    let is_first_try = view.node.live.as_ref().is_some_and(|live| live.is_first_try);
    let could_hold = matches!(view.policy.fail_on, FailOn::Error | FailOn::Warning);
    match verdict {
        Err(why) if why.lacks_version() && is_first_try && !could_hold => Err(Unknown::left_out()),
        verdict => verdict,
    }
}

/// Whether a kubelet that has not failed waits for the guard. Slow probes are then left out.
pub fn keeps_a_kubelet_waiting(view: &View) -> bool {
    let has_failed = |live: &Live| {
        live.unit.known().is_some_and(|found| found.as_ref().is_some_and(|unit| unit.is_retrying()))
    };
    view.node.live.as_ref().is_some_and(|live| live.run.is_hook() && !has_failed(live))
}
