//! Reading the live mount table, and noticing when it changes.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::model::mounts::{Lines, MountTable, TableBuilder};
use crate::os::deadline::Deadline;
use crate::os::progress;

const ATTEMPTS: usize = 10;

/// Each line costs the kernel the depth of its stack, so a read can take minutes. One that took
/// longer than this is not repeated.
const CHEAP_READ: Duration = Duration::from_millis(200);

/// Tells whether the table has changed since it was read.
pub struct Watch {
    file: File,
    missed_change: bool,
    pub read_time: Duration,
    read_ended: Instant,
}

impl Watch {
    /// Reports each change once.
    pub fn take_change(&mut self) -> bool {
        let mut events = [PollFd::new(&self.file, PollFlags::PRI)];
        let is_quiet = poll(&mut events, Some(&Timespec::default())) == Ok(0);
        std::mem::take(&mut self.missed_change) || !is_quiet
    }

    pub fn is_cheap_to_read(&self) -> bool {
        self.read_time < CHEAP_READ
    }

    /// The table has changed, and has lain unused for longer than it took to read.
    pub fn is_stale(&mut self) -> bool {
        self.missed_change = self.take_change();
        self.missed_change && self.read_ended.elapsed() > self.read_time
    }
}

/// What could be read by the deadline. A table that lacks lines says why.
pub fn read(deadline: Deadline) -> (MountTable, Option<Watch>) {
    read_of("self", deadline)
}

pub fn read_of(process: &str, deadline: Deadline) -> (MountTable, Option<Watch>) {
    let path = &format!("/proc/{process}/mountinfo");
    progress::set("reading the mount table", 0);
    let mut attempts = 0;
    loop {
        let (mut table, mut watch) = match read_once(path, deadline) {
            Ok(read) => read,
            Err(error) => {
                let incomplete = Some(format!("cannot read {path}: {error}"));
                return (MountTable { mounts: Vec::new(), incomplete }, None);
            }
        };
        attempts += 1;
        watch.missed_change = watch.take_change();
        if watch.missed_change && table.incomplete.is_none() && changes_can_hide_lines() {
            if watch.is_cheap_to_read() && attempts < ATTEMPTS {
                continue;
            }
            table.incomplete =
                Some("the mount table changed while it was read, so it may lack lines".into());
        }
        return (table, Some(watch));
    }
}

fn read_once(path: &str, deadline: Deadline) -> io::Result<(MountTable, Watch)> {
    let started = Instant::now();
    let file = File::open(path)?;
    let (mut lines, mut builder, mut incomplete) =
        (Lines::new(&file), TableBuilder::default(), None);
    for number in 1.. {
        let Some(line) = lines.next(usize::MAX)? else { break };
        if number % 64 == 0 {
            progress::set("reading the mount table", number);
            if deadline.has_passed() {
                incomplete = Some(format!("time ran out after {number} lines of the mount table"));
                break;
            }
        }
        if let Err(cause) = builder.push(line) {
            incomplete.get_or_insert(format!("{path}, line {number}: {cause}"));
        }
    }
    let read_ended = Instant::now();
    let watch = Watch { file, missed_change: false, read_time: read_ended - started, read_ended };
    Ok((MountTable { mounts: builder.finish(), incomplete }, watch))
}

/// Before Linux 5.8, an unmount during the read makes it skip other mounts. The same release
/// brought STATX_MNT_ID, which can be probed for.
fn changes_can_hide_lines() -> bool {
    let probe = statx(CWD, "/proc", AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    !probe.is_ok_and(|it| it.stx_mask & StatxFlags::MNT_ID.bits() != 0)
}
