//! Reading the live mount table, and noticing when it changes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::model::mounts::{MountTable, TableBuilder};
use crate::os::deadline::Deadline;
use crate::os::{namespace, progress};

const ATTEMPTS: usize = 10;

/// Each line costs the kernel the depth of its stack, so a read can take minutes. One that takes
/// longer than this is repeated only where it must be.
pub const SLOW_READ: Duration = Duration::from_millis(200);

/// An open mountinfo file, which tells whether its table has changed since it was read.
pub struct Watch {
    file: File,
    path: String,
    has_changed: bool,
    read_time: Duration,
    read_ended: Instant,
    max_bytes: u64,
    /// The last read ended at its deadline, or at `max_bytes`.
    was_cut_short: bool,
}

/// What could be read by the deadline. A table that lacks lines says why.
pub fn read_own(deadline: Deadline) -> (MountTable, Option<Watch>) {
    let path = format!("{}/mountinfo", namespace::own_task());
    match File::open(&path).map(|file| Watch::new(file, path.clone())) {
        Ok(mut watch) => (watch.read(deadline), Some(watch)),
        Err(error) => (MountTable::unreadable(format!("cannot read {path}: {error}")), None),
    }
}

/// No two namespaces share a mount, so this tells them apart where their links may not be read.
pub fn first_mount_id(process: &str) -> io::Result<Option<u32>> {
    let mut start = Vec::new();
    File::open(format!("{process}/mountinfo"))?.take(12).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).split(' ').next().and_then(|id| id.parse().ok()))
}

/// Does what `Watch::poll` does for each, in one system call.
pub fn poll_all<'a>(watches: impl Iterator<Item = &'a mut Watch>) {
    let watches: Vec<_> = watches.collect();
    let mut events: Vec<_> =
        watches.iter().map(|watch| PollFd::new(&watch.file, PollFlags::PRI)).collect();
    let outcome = poll(&mut events, Some(&Timespec::default()));
    if outcome != Ok(0) {
        let changes: Vec<_> = events.iter().map(|event| !event.revents().is_empty()).collect();
        for (watch, has_changed) in watches.into_iter().zip(changes) {
            watch.has_changed |= has_changed || outcome.is_err();
        }
    }
}

impl Watch {
    pub fn new(file: File, path: String) -> Self {
        Self {
            file,
            path,
            has_changed: false,
            read_time: Duration::ZERO,
            read_ended: Instant::now(),
            max_bytes: u64::MAX,
            was_cut_short: false,
        }
    }

    /// Bounds the read of a table that an unprivileged process can make as large as it likes.
    pub fn limit_to(&mut self, max_bytes: u64) {
        self.max_bytes = max_bytes;
    }

    /// Reads the table from its start.
    pub fn read(&mut self, deadline: Deadline) -> MountTable {
        self.read_reporting(deadline, &mut |lines| progress::set("reading the mount table", lines))
    }

    /// The same, telling `report` every so often how many lines have been read.
    pub fn read_reporting(
        &mut self,
        deadline: Deadline,
        report: &mut dyn FnMut(usize),
    ) -> MountTable {
        let mut attempts = 0;
        loop {
            // This read will show what has changed until now.
            self.poll();
            let started = Instant::now();
            let mut table = self.read_once(deadline, report).unwrap_or_else(|error| {
                MountTable::unreadable(format!("cannot read {}: {error}", self.path))
            });
            (self.read_time, self.read_ended) = (started.elapsed(), Instant::now());
            log::debug!(
                "read {} mounts from {} in {:.1?}",
                table.mounts.len(),
                self.path,
                self.read_time
            );
            attempts += 1;
            self.has_changed = false;
            if self.poll() && table.incomplete.is_none() && changes_can_hide_lines() {
                if self.read_time < SLOW_READ && attempts < ATTEMPTS {
                    continue;
                }
                table.incomplete =
                    Some("the mount table changed while it was read, so it may lack lines".into());
            }
            return table;
        }
    }

    fn read_once(
        &mut self,
        deadline: Deadline,
        report: &mut dyn FnMut(usize),
    ) -> io::Result<MountTable> {
        report(0);
        let mut input = BufReader::new(&self.file);
        input.rewind()?;
        let mut input = input.take(self.max_bytes);
        let (mut builder, mut line, mut incomplete) = (TableBuilder::default(), Vec::new(), None);
        for number in 1.. {
            line.clear();
            if input.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            if input.limit() == 0 {
                incomplete = Some(format!("it is larger than {} MiB", self.max_bytes >> 20));
                break;
            }
            if number % 64 == 0 {
                progress::note_advance();
                report(number);
                if deadline.has_passed() {
                    incomplete =
                        Some(format!("time ran out after {number} lines of the mount table"));
                    break;
                }
            }
            if let Err(cause) = builder.push(line.strip_suffix(b"\n").unwrap_or(&line)) {
                incomplete.get_or_insert(format!("{}, line {number}: {cause}", self.path));
            }
        }
        self.was_cut_short = !line.is_empty();
        Ok(MountTable { mounts: builder.finish(), incomplete, ..MountTable::default() })
    }

    pub fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    pub fn read_time(&self) -> Duration {
        self.read_time
    }

    /// Whether something has been mounted or unmounted since the read began. Only new kernels
    /// report a change of propagation.
    pub fn poll(&mut self) -> bool {
        let mut events = [PollFd::new(&self.file, PollFlags::PRI)];
        self.has_changed |= poll(&mut events, Some(&Timespec::default())) != Ok(0);
        self.has_changed
    }

    /// What the last poll has said.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Notes a change that the kernel does not report, or whose read was thrown away.
    pub fn mark_changed(&mut self) {
        self.has_changed = true;
    }

    /// Ignores the change that the guard's own unmount has made. Earlier changes still count.
    pub fn skip_own_change(&mut self) {
        let before = self.has_changed;
        self.poll();
        self.has_changed = before;
    }

    /// Whether the table has changed, and the last read is older than it took. That leaves at
    /// least half of the time for other work.
    pub fn is_stale(&mut self) -> bool {
        self.poll() && self.read_ended.elapsed() > self.read_time
    }
}

/// Before Linux 5.8, an unmount during the read makes it skip other mounts. The same release
/// brought STATX_MNT_ID, which can be probed for.
fn changes_can_hide_lines() -> bool {
    let probe = statx(CWD, "/proc", AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    !probe.is_ok_and(|stat| stat.stx_mask & StatxFlags::MNT_ID.bits() != 0)
}
