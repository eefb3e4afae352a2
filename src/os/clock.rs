//! The time of day.

use std::time::SystemTime;

/// In seconds since 1970.
pub fn now() -> u32 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_secs().try_into().unwrap_or(u32::MAX))
}
