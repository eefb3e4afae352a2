//! Whether systemd is waiting for this run to end.

use super::{processes, unit};
use crate::clients::systemd::manager;
use crate::os::deadline::Deadline;

/// A service that is not active while the guard runs in it is still starting. A shell under
/// ssh.service is in a service too, but in an active one.
pub fn is_awaited_by_a_unit(deadline: Deadline) -> bool {
    let Some(service) = unit::service_of("self").filter(|_| manager::is_booted()) else {
        return false;
    };
    match manager::is_active(&service, deadline) {
        Ok(is_active) => !is_active,
        // systemd is busy with the mount table. It runs a unit's command itself, or through one shell.
        Err(_) => processes::ancestors().take(3).any(|pid| pid == 1),
    }
}
