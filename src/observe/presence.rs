//! Whether a kubelet is up, where the state of a unit does not show that.
//!
//! This is for the report alone. What counts as a running kubelet for a repair is in `kubelets.rs`.

use std::io::ErrorKind;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::kubelet::Kubelet;
use super::need::Reading;
use super::{age, kubelets, processes};
use crate::facts::{Presence, Unit};
use crate::os::deadline::{Deadline, Wait};

const PAUSE: Duration = Duration::from_millis(250);

impl Reading<'_> {
    pub fn presence(&mut self) {
        let unit = self.live.unit.known().and_then(Option::as_ref).filter(|unit| unit.is_up());
        let launcher_seconds = unit.and_then(seconds_up);
        self.live.presence = find(&self.observer.kubelet, launcher_seconds, self.deadline).into();
    }
}

fn find(kubelet: &Kubelet, launcher_seconds: Option<u64>, run: Deadline) -> Result<Presence> {
    // RKE2 and k0s take five seconds to start a kubelet again, and one exit is no crash loop.
    let patience = run.for_wait(Wait::Respawn);
    loop {
        let presence = Presence { is_up: is_up(kubelet)?, launcher_seconds };
        if !presence.is_overdue() || patience.has_passed() {
            return Ok(presence);
        }
        sleep(PAUSE);
    }
}

/// A kubelet opens its sockets once it has set up its cgroups. In a container they may be out of sight.
fn is_up(kubelet: &Kubelet) -> Result<bool> {
    let connections: Vec<_> = kubelets::connect_to_sockets(kubelet).collect();
    let has_lasted = |&pid: &u32| {
        let is_a_kubelet =
            matches!(processes::task_of(pid), Ok(Some(task)) if task.name == b"kubelet");
        is_a_kubelet && seconds_since_start(pid) > Some(Unit::SETTLED_AFTER_SECONDS)
    };
    if connections.iter().any(Result::is_ok) || kubelets::all(kubelet)?.iter().any(has_lasted) {
        return Ok(true);
    }
    let mut errors = connections.into_iter().filter_map(Result::err);
    let is_no_answer = |kind| !matches!(kind, ErrorKind::NotFound | ErrorKind::ConnectionRefused);
    errors.find(|error| is_no_answer(error.kind())).map_or(Ok(false), |error| Err(error.into()))
}

/// Until a launcher says that it is ready, systemd keeps the time of the start before.
fn seconds_up(unit: &Unit) -> Option<u64> {
    if unit.is_starting { seconds_since_start(unit.main_pid) } else { unit.seconds_since_start }
}

fn seconds_since_start(pid: u32) -> Option<u64> {
    Some(age::start_of(pid).ok()?.elapsed().ok()?.as_secs())
}
