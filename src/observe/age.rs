//! When a process started and when a file last changed, on one clock.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::param::clock_ticks_per_second;

use super::processes;
use crate::os::reach;

pub fn boot_time() -> SystemTime {
    SystemTime::now() - processes::uptime()
}

pub fn start_of(pid: u32) -> io::Result<SystemTime> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    // The process's name ends at the last parenthesis, and may hold anything.
    let fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let ticks = String::from_utf8_lossy(fields).split_whitespace().nth(19).map(str::parse::<u64>);
    let ticks = ticks.and_then(Result::ok).ok_or(io::ErrorKind::InvalidData)?;
    Ok(boot_time() + Duration::from_millis(ticks * 1000 / clock_ticks_per_second()))
}

/// The later ctime of `path` and of what it links to. Unlike mtime, a copy cannot keep it.
pub fn last_change(path: &Path) -> io::Result<SystemTime> {
    Ok(ctime(&reach::symlink_metadata(path)?).max(ctime(&fs::metadata(path)?)))
}

pub fn ctime(stat: &fs::Metadata) -> SystemTime {
    let (seconds, nanoseconds) = (stat.ctime().try_into(), stat.ctime_nsec().try_into());
    SystemTime::UNIX_EPOCH + Duration::new(seconds.unwrap_or(0), nanoseconds.unwrap_or(0))
}
