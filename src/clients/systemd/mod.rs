//! Asking the running systemd.

pub mod dbus;
pub mod manager;
pub mod systemctl;

use std::time::Duration;

use crate::os::deadline::Deadline;

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// By when systemd has to answer one question, in a run that ends at `run`.
pub fn reply_deadline(run: Deadline) -> Deadline {
    reply_deadline_after_read(run, Duration::ZERO)
}

/// systemd answers nobody while it reads the mount table. The time that the guard has spent on the
/// same table counts as time waited.
pub fn reply_deadline_after_read(run: Deadline, read_time: Duration) -> Deadline {
    run.share(0.25).at_most(REPLY_TIMEOUT.saturating_sub(read_time).max(Duration::from_secs(1)))
}
