//! How much memory and how many process ids a sandbox may take: safety rule 14.
//!
//! The running kubelet evicts pods when the node, or the cgroup of all pods, falls below a threshold.
//! The guard's own cgroups have limits too, and on cgroup v2 reaching one kills all that is in there.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::cgroups::CGROUP_DIRECTORY;
use crate::model::kubelet::eviction::Thresholds;
use crate::os::files::if_exists;

const MIB: u64 = 1 << 20;
const MOST: Amounts = Amounts { bytes: 512 * MIB, tasks: 1024 };
/// Room that no sandbox is given: it is for the guard, and for what is taken between two measurements.
const MARGIN: Amounts = Amounts { bytes: 96 * MIB, tasks: 48 };
/// With less room than this left, whoever has taken it, a sandbox ends.
const FLOOR: Amounts = Amounts { bytes: 64 * MIB, tasks: 32 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amounts {
    pub bytes: u64,
    /// Processes and threads. Each takes a process id.
    pub tasks: u64,
}

/// Its files stay open, so it can measure from inside the sandbox's root too.
pub struct Room<'a> {
    thresholds: &'a Thresholds,
    meminfo: File,
    loadavg: File,
    most_tasks: u64,
    memory_cgroups: Vec<MemoryCgroup>,
    /// The limit and the file `pids.current` of each of the guard's cgroups that has a limit.
    pids_cgroups: Vec<(u64, File)>,
}

struct MemoryCgroup {
    limit: u64,
    usage: File,
    statistics: File,
    names: &'static MemoryNames,
    is_watched_by_the_kubelet: bool,
}

/// What a version of cgroups calls its files and counters.
struct MemoryNames {
    limit: &'static str,
    usage: &'static str,
    inactive_file: &'static str,
    unreclaimable: [&'static str; 2],
}

const V1: MemoryNames = MemoryNames {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    inactive_file: "total_inactive_file",
    unreclaimable: ["total_rss", "total_shmem"],
};
const V2: MemoryNames = MemoryNames {
    limit: "memory.max",
    usage: "memory.current",
    inactive_file: "inactive_file",
    unreclaimable: ["anon", "shmem"],
};

/// The memory that the node and the guard's own cgroups can spare, if that can be read.
pub fn spare_bytes() -> Option<u64> {
    Room::open(&Thresholds::default()).ok()?.bytes_left()
}

impl<'a> Room<'a> {
    pub fn open(thresholds: &'a Thresholds) -> Result<Self> {
        Self::open_under(Path::new("/"), thresholds)
            .context("cannot measure the node's free memory")
    }

    fn open_under(root: &Path, thresholds: &'a Thresholds) -> io::Result<Self> {
        let proc = root.join("proc");
        let limit = |name| limit_in(&proc.join("sys/kernel").join(name));
        let mut room = Self {
            thresholds,
            meminfo: File::open(proc.join("meminfo"))?,
            loadavg: File::open(proc.join("loadavg"))?,
            most_tasks: limit("pid_max")?.min(limit("threads-max")?),
            memory_cgroups: Vec::new(),
            pids_cgroups: Vec::new(),
        };
        let top = root.join(CGROUP_DIRECTORY.trim_start_matches('/'));
        let memberships = fs::read(proc.join("self/cgroup"))?;
        for line in String::from_utf8_lossy(&memberships).lines() {
            let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let has =
                |name| controllers.is_empty() || controllers.split(',').any(|one| one == name);
            for cgroup in Path::new(own.trim_start_matches('/')).ancestors() {
                let directory = top.join(controllers).join(cgroup);
                if has("memory") {
                    let names = if controllers.is_empty() { &V2 } else { &V1 };
                    room.memory_cgroups
                        .extend(if_exists(MemoryCgroup::open(&directory, cgroup, names))?);
                }
                if has("pids") {
                    room.pids_cgroups.extend(if_exists(open_pids_cgroup(directory))?);
                }
            }
        }
        Ok(room)
    }

    /// What a sandbox may take, if there is room for copies of `copied_bytes` and for `least` more.
    pub fn allowance(&self, copied_bytes: u64, least: Amounts) -> Result<Amounts> {
        let left = self.left()?;
        let (bytes, tasks) =
            (copied_bytes + least.bytes + MARGIN.bytes, least.tasks + MARGIN.tasks);
        ensure!(
            left.bytes >= bytes,
            "too little free memory: it needs {} MiB to spare before the kubelet's eviction threshold or the guard's own limit",
            bytes.div_ceil(MIB)
        );
        ensure!(
            left.tasks >= tasks,
            "too few free process ids: it needs {tasks} to spare before the kubelet's eviction threshold or the guard's own limit"
        );
        Ok(Amounts {
            bytes: (left.bytes - MARGIN.bytes).min(copied_bytes + MOST.bytes),
            tasks: (left.tasks - MARGIN.tasks).min(MOST.tasks),
        })
    }

    pub fn confirm_some_is_left(&self) -> Result<()> {
        let left = self.left()?;
        ensure!(left.bytes >= FLOOR.bytes, "it was ended when free memory ran short");
        ensure!(left.tasks >= FLOOR.tasks, "it was ended when free process ids ran short");
        Ok(())
    }

    fn left(&self) -> Result<Amounts> {
        let bytes = self.bytes_left().context("cannot measure the node's free memory")?;
        Ok(Amounts {
            bytes,
            tasks: self.tasks_left().context("cannot count the node's processes")?,
        })
    }

    fn bytes_left(&self) -> Option<u64> {
        let meminfo = reread(&self.meminfo)?;
        let bytes = |name| number_after(&meminfo, name).map(|kib| kib << 10);
        let capacity = bytes("MemTotal:")?;
        // The kubelet counts the active page cache as used. Older ones on cgroup v2 count the kernel's
        // own memory too, so this is the least that any of them finds available.
        let available = bytes("MemFree:")? + bytes("Inactive(file):")?;
        let mut least = available.saturating_sub(self.thresholds.memory(capacity));
        for cgroup in &self.memory_cgroups {
            least = least.min(cgroup.bytes_left(capacity, self.thresholds)?);
        }
        Some(least)
    }

    fn tasks_left(&self) -> Option<u64> {
        // The fourth field is RUNNING/ALL.
        let loadavg = reread(&self.loadavg)?;
        let tasks: u64 = loadavg.split_once('/')?.1.split(' ').next()?.parse().ok()?;
        let mut least =
            self.most_tasks.saturating_sub(tasks + self.thresholds.pids(self.most_tasks));
        for (limit, current) in &self.pids_cgroups {
            least = least.min(limit.saturating_sub(reread(current)?.trim().parse().ok()?));
        }
        Some(least)
    }
}

impl MemoryCgroup {
    fn open(directory: &Path, cgroup: &Path, names: &'static MemoryNames) -> io::Result<Self> {
        let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
        let is_pod_root = name == "kubepods" || name.ends_with("kubepods.slice");
        Ok(Self {
            limit: limit_in(&directory.join(names.limit))?,
            usage: File::open(directory.join(names.usage))?,
            statistics: File::open(directory.join("memory.stat"))?,
            names,
            is_watched_by_the_kubelet: is_pod_root || name.is_empty(),
        })
    }

    fn bytes_left(&self, node_capacity: u64, thresholds: &Thresholds) -> Option<u64> {
        let (statistics, capacity) = (reread(&self.statistics)?, self.limit.min(node_capacity));
        let counter = |name| number_after(&statistics, name);
        if !self.is_watched_by_the_kubelet {
            // At a limit, the page cache gives way.
            let used = self.names.unreclaimable.into_iter().filter_map(counter).sum();
            return Some(capacity.saturating_sub(used));
        }
        let usage: u64 = reread(&self.usage)?.trim().parse().ok()?;
        let working_set = usage.saturating_sub(counter(self.names.inactive_file)?);
        Some(capacity.saturating_sub(working_set + thresholds.memory(capacity)))
    }
}

fn open_pids_cgroup(directory: PathBuf) -> io::Result<(u64, File)> {
    Ok((limit_in(&directory.join("pids.max"))?, File::open(directory.join("pids.current"))?))
}

fn limit_in(file: &Path) -> io::Result<u64> {
    match fs::read_to_string(file)?.trim() {
        "max" => Ok(u64::MAX),
        number => number.parse().map_err(|_| io::ErrorKind::InvalidData.into()),
    }
}

fn reread(mut file: &File) -> Option<String> {
    file.rewind().and_then(|()| io::read_to_string(file)).ok()
}

pub fn number_after(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kubelet::flags::Flags;
    use crate::model::kubelet::layers::Inputs;

    /// A node of 8 GiB of which 4 are available to the kubelet, and 7 by the kernel's own estimate.
    const NODE: [(&str, &str); 5] = [
        (
            "proc/meminfo",
            "MemTotal: 8388608 kB\nMemFree: 3145728 kB\nMemAvailable: 7340032 kB\nInactive(file): 1048576 kB\n",
        ),
        ("proc/loadavg", "0.10 0.20 0.30 2/1000 4242\n"),
        ("proc/sys/kernel/pid_max", "4194304\n"),
        ("proc/sys/kernel/threads-max", "10000\n"),
        ("proc/self/cgroup", "0::/\n"),
    ];

    /// In MiB and tasks. `@N` in a file stands for N MiB.
    fn left(hard: &str, files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let in_bytes = |word: &str| match word.strip_prefix('@') {
            Some(mib) => (mib.parse::<u64>().unwrap() * MIB).to_string(),
            None => word.into(),
        };
        for (name, text) in NODE.iter().chain(files) {
            let file = root.path().join(name.replace("CG", "sys/fs/cgroup"));
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text.split(' ').map(in_bytes).collect::<Vec<_>>().join(" ")).unwrap();
        }
        let flags = Flags::parse(&[format!("--eviction-hard={hard}").into()]).unwrap();
        let thresholds = Thresholds::of(&Inputs { flags, ..Inputs::default() });
        let left = Room::open_under(root.path(), &thresholds).unwrap().left().unwrap();
        (left.bytes / MIB, left.tasks)
    }

    #[test]
    fn the_nodes_room_ends_at_the_kubelets_thresholds() {
        assert_eq!(left("", &[]), (3996, 9000));
        assert_eq!(left("memory.available<25%,pid.available<85%", &[]), (2048, 500));
        assert_eq!(left("memory.available<5Gi,pid.available<9500", &[]), (0, 0));
    }

    #[test]
    fn on_v1_the_root_cgroup_has_the_nodes_working_set() {
        let files = [
            ("proc/self/cgroup", "4:memory:/gone\n0::/\n"),
            ("CG/memory/memory.limit_in_bytes", "9223372036854771712"),
            ("CG/memory/memory.usage_in_bytes", "@7168"),
            ("CG/memory/memory.stat", "inactive_file 0 total_inactive_file @1024"),
        ];
        assert_eq!(left("memory.available<1Gi", &files).0, 1024);
    }

    #[test]
    fn in_a_pod_the_threshold_also_holds_for_the_cgroup_of_all_pods() {
        let files = [
            ("proc/self/cgroup", "0::/kubepods.slice/pod\n"),
            ("CG/kubepods.slice/memory.max", "@4000"),
            ("CG/kubepods.slice/memory.current", "@3500"),
            ("CG/kubepods.slice/memory.stat", "anon @100 inactive_file @100"),
            ("CG/kubepods.slice/pids.max", "900"),
            ("CG/kubepods.slice/pids.current", "700"),
            ("CG/kubepods.slice/pod/memory.max", "@512"),
            ("CG/kubepods.slice/pod/memory.current", "@500"),
            ("CG/kubepods.slice/pod/memory.stat", "anon @10 shmem @2 inactive_file 0"),
            ("CG/kubepods.slice/pod/pids.max", "max"),
            ("CG/kubepods.slice/pod/pids.current", "5"),
        ];
        assert_eq!(left("memory.available<10%", &files), (200, 200));
        // Under the pod's own limit, only what the kernel cannot reclaim counts.
        assert_eq!(left("", &files[..9]).0, 500);
    }
}
