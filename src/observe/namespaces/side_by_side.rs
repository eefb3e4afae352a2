//! Reading many mount tables at once. The kernel's time for a deep stack is spent on the reader's core.

use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use crate::model::mounts::MountTable;
use crate::observe::mountinfo::Watch;
use crate::os::deadline::Deadline;
use crate::os::progress::{self, Meter};
use crate::sandbox;

/// More readers would mostly wait for each other in the kernel.
const MOST_READERS: usize = 16;
/// What a reader may hold while it builds a table of 100,000 mounts, the kernel's default limit.
const READER_BYTES: u64 = 32 << 20;

/// Reads each table from its start. The progress report assumes that each has `expected_lines`.
pub fn read(
    watches: Vec<&mut Watch>,
    expected_lines: usize,
    deadline: Deadline,
) -> Vec<MountTable> {
    if watches.is_empty() {
        return Vec::new();
    }
    let subject = match watches.len() {
        1 => "reading the mount table of 1 namespace".into(),
        count => format!("reading the mount tables of {count} namespaces"),
    };
    let meter = Meter::start(subject, watches.len() * expected_lines);
    let tables = map(watches, |watch| {
        let mut counted = 0;
        let mut count_up_to = |lines: usize| {
            let lines = lines.clamp(counted, expected_lines);
            meter.advance(lines - counted);
            counted = lines;
        };
        let table = watch.read_reporting(deadline, &mut count_up_to);
        count_up_to(expected_lines);
        table
    });
    progress::set("comparing the mount tables", 0);
    tables
}

/// Does `work` for each item, on as many threads as there are readers. The order is kept.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let readers = if items.len() > 1 { readers().min(items.len()) } else { 1 };
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || -> Vec<_> {
        std::iter::from_fn(next).map(|(position, item)| (position, work(item))).collect()
    };
    let mut results = thread::scope(|scope| {
        // If a thread cannot start, as at a limit on tasks, the others do its share.
        let helpers: Vec<_> = (1..readers)
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, drain).ok())
            .collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    });
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// `available_parallelism` heeds both the CPU affinity and the cgroup's quota.
fn readers() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    readers_within(cores, sandbox::spare_bytes())
}

/// Half of the free memory is left for the tables that have been read, and for judging them.
fn readers_within(cores: usize, free_bytes: Option<u64>) -> usize {
    let fitting = free_bytes.and_then(|bytes| usize::try_from(bytes / 2 / READER_BYTES).ok());
    cores.min(fitting.unwrap_or(usize::MAX)).clamp(1, MOST_READERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_fit_the_cores_and_the_memory() {
        assert_eq!(readers_within(2, None), 2);
        assert_eq!(readers_within(128, None), MOST_READERS);
        assert_eq!(readers_within(128, Some(256 << 20)), 4);
        assert_eq!(readers_within(128, Some(0)), 1);
    }

    #[test]
    fn results_keep_the_order_of_the_items() {
        let slow_if_even = |number: u64| {
            thread::sleep(std::time::Duration::from_millis(1 - number % 2));
            number
        };
        assert_eq!(map((0..40).collect(), slow_if_even), Vec::from_iter(0..40));
    }
}
