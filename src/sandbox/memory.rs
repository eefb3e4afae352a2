//! How much memory a trial may take.
//!
//! It is charged to the guard's cgroup. On cgroup v2, running out would kill all that is in there.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Contents;

const MIB: u64 = 1 << 20;
const MOST: u64 = 512 * MIB;
/// A kubelet needs about a third of this to start.
const LEAST: u64 = 128 * MIB;
/// Memory for the guard itself, and for what the kubelet takes between two measurements.
const MARGIN: u64 = 96 * MIB;

/// The bytes that the sandbox's processes and files may take, the copied programs included.
pub fn allowance(contents: &Contents) -> Result<u64> {
    let programs = contents.kubelet.metadata()?.len() + contents.guard.metadata()?.len();
    let free = available_on_the_node().into_iter().chain(available_in_own_cgroups()).min();
    let spare = free.unwrap_or(u64::MAX).saturating_sub(programs + MARGIN);
    ensure!(spare >= LEAST, "it takes {} MiB of free memory", (programs + MARGIN + LEAST) / MIB);
    Ok(programs + spare.min(MOST))
}

fn available_on_the_node() -> Option<u64> {
    number_after(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:").map(|kib| kib << 10)
}

/// What is left under each limit on the way up from the guard's cgroup. The page cache can give way.
fn available_in_own_cgroups() -> Vec<u64> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let places = own.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", cgroup] => {
            Some((format!("/sys/fs/cgroup{cgroup}"), "memory.max", ["anon", "shmem"]))
        }
        [_, "memory", cgroup] => Some((
            format!("/sys/fs/cgroup/memory{cgroup}"),
            "memory.limit_in_bytes",
            ["total_rss", "total_shmem"],
        )),
        _ => None,
    });
    let mut available = Vec::new();
    for (directory, limit_file, counters) in places {
        available.extend(Path::new(&directory).ancestors().filter_map(|cgroup| {
            let limit: u64 =
                fs::read_to_string(cgroup.join(limit_file)).ok()?.trim().parse().ok()?;
            let statistics = fs::read_to_string(cgroup.join("memory.stat")).ok()?;
            let used = counters.iter().filter_map(|name| number_after(&statistics, name)).sum();
            Some(limit.saturating_sub(used))
        }));
    }
    available
}

/// The bytes that the processes of this PID namespace have for themselves, and that its root holds.
pub fn used_by_the_sandbox() -> u64 {
    let of_process = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        // Linux tells the kinds apart from 4.5.
        number_after(&status, "RssAnon:").or(number_after(&status, "VmRSS:"))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let files =
        rustix::fs::statvfs("/").map_or(0, |root| (root.f_blocks - root.f_bfree) * root.f_frsize);
    (processes.filter_map(of_process).sum::<u64>() << 10) + files
}

fn number_after(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}
