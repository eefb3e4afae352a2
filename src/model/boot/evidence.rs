//! What this boot shows of the next. No list of the programs that set a node up is complete, but a
//! set-up that has worked at this boot will work again, unless it has been changed since.

use std::time::{Duration, SystemTime};

/// A kubelet that starts this soon after the boot's last job was not started by a person.
const GRACE: Duration = Duration::from_secs(60);
/// A job that hangs can keep a boot from finishing for days.
const LONGEST_BOOT: Duration = Duration::from_secs(600);

/// The durations count from `began`.
pub struct ThisBoot {
    pub began: SystemTime,
    /// When the local filesystems were mounted, and ordinary services could start.
    pub initialised: Duration,
    /// When systemd had finished all jobs of the boot.
    pub finished: Option<Duration>,
    /// The earliest time at which the kubelet is known to have been up.
    pub kubelet_up: Option<Duration>,
    /// A machine's first boot also runs what no later one does, such as cloud-init's `runcmd`.
    pub is_the_first: bool,
}

impl ThisBoot {
    /// Whether the kubelet came up by itself, with files that were last changed at `last_change`.
    pub fn has_worked(&self, last_change: SystemTime) -> bool {
        !self.is_the_first
            && last_change < self.began
            && self.kubelet_up.is_some_and(|up| up <= self.end() + GRACE)
    }

    /// Whether the boot has made what appeared at `time`, and a later boot will too.
    pub fn has_made(&self, time: Duration, last_change: SystemTime) -> bool {
        time <= self.end() || self.has_worked(last_change) && Some(time) <= self.kubelet_up
    }

    fn end(&self) -> Duration {
        self.finished.filter(|_| !self.is_the_first).unwrap_or(self.initialised).min(LONGEST_BOOT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: SystemTime = SystemTime::UNIX_EPOCH;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn boot(kubelet_up: u64) -> ThisBoot {
        ThisBoot {
            began: OLD + at(1000),
            initialised: at(5),
            finished: Some(at(20)),
            kubelet_up: Some(at(kubelet_up)),
            is_the_first: false,
        }
    }

    #[test]
    fn a_set_up_has_worked_only_if_it_is_older_than_the_boot_and_nobody_had_to_help() {
        assert!(boot(50).has_worked(OLD));
        assert!(!boot(50).has_worked(OLD + at(1001)));
        assert!(!boot(300).has_worked(OLD));
        assert!(!ThisBoot { kubelet_up: None, ..boot(0) }.has_worked(OLD));
        assert!(!ThisBoot { is_the_first: true, ..boot(10) }.has_worked(OLD));
    }

    #[test]
    fn a_boot_has_made_what_came_before_its_end_or_before_a_kubelet_that_started_by_itself() {
        let made = |boot: ThisBoot| [4, 19, 49, 51].map(|time| boot.has_made(at(time), OLD));
        assert_eq!(made(boot(50)), [true, true, true, false]);
        assert_eq!(made(boot(300)), [true, true, false, false]);
        assert_eq!(made(ThisBoot { is_the_first: true, ..boot(50) }), [true, false, false, false]);
    }
}
