//! Asking the running systemd.

pub mod dbus;
pub mod dependencies;
pub mod journalctl;
pub mod manager;
pub mod systemctl;
pub mod timeline;

use std::time::Duration;

use crate::os::deadline::{Deadline, Wait};

/// systemd answers nobody while it reads the mount table. The time that the guard has spent on the
/// same table counts as time waited.
pub fn reply_deadline_after_read(run: Deadline, read_time: Duration) -> Deadline {
    let rest = Wait::Systemd.limit().saturating_sub(read_time);
    run.for_wait(Wait::Systemd).at_most(rest.max(Duration::from_secs(1)))
}
