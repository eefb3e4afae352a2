//! What the kernel says is mounted, read without any of the guard's code.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs, ops};

use rustix::fs::{StatVfsMountFlags, statvfs};

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    pub device: String,
    pub root: String,
    pub point: String,
    pub read_only: bool,
    pub shared: Option<u64>,
    pub master: Option<u64>,
    pub kind: String,
    pub source: String,
    pub options: String,
}

impl Mount {
    fn parse(line: &str) -> Self {
        let (left, right) = line.split_once(" - ").unwrap();
        let [left, right] = [left, right].map(|half| half.split(' ').collect::<Vec<_>>());
        let tag = |name| left[6..].iter().find_map(|field| field.strip_prefix(name)?.parse().ok());
        Self {
            id: left[0].parse().unwrap(),
            parent: left[1].parse().unwrap(),
            device: left[2].into(),
            // A rebuild deletes the guard's binary under a running test.
            root: left[3].trim_end_matches("//deleted").into(),
            point: left[4].replace("\\040", " ").replace("\\012", "\n"),
            read_only: left[5].starts_with("ro"),
            shared: tag("shared:"),
            master: tag("master:"),
            kind: right[0].into(),
            source: right[1].into(),
            options: right[2].into(),
        }
    }

    pub fn is_cgroup(&self) -> bool {
        self.kind.starts_with("cgroup")
    }
}

pub struct Table {
    mounts: Vec<Mount>,
    text: String,
}

impl Table {
    /// Of the calling thread's namespace.
    pub fn read() -> Self {
        let text = fs::read("/proc/thread-self/mountinfo").unwrap();
        let text = String::from_utf8_lossy(&text).into_owned();
        Self { mounts: text.lines().map(Mount::parse).collect(), text }
    }

    pub fn ids(&self) -> BTreeSet<u64> {
        self.iter().map(|mount| mount.id).collect()
    }

    pub fn at(&self, point: &str) -> impl Iterator<Item = &Mount> {
        self.iter().filter(move |mount| mount.point == point)
    }

    pub fn depth(&self, point: &str) -> usize {
        self.at(point).count()
    }

    #[track_caller]
    pub fn top(&self, point: &str) -> &Mount {
        let covered: BTreeSet<_> = self.at(point).map(|mount| (mount.parent, mount.id)).collect();
        let is_covered = |id| covered.iter().any(|&(below, above)| below == id && above != id);
        self.at(point).find(|mount| !is_covered(mount.id)).expect("nothing is mounted there")
    }

    /// What each mount point of this table leads to now.
    pub fn sights(&self) -> Sights {
        let points: BTreeSet<_> = self.iter().map(|mount| &mount.point).collect();
        points.into_iter().map(|point| (point.clone(), Sight::of(point))).collect()
    }
}

impl ops::Deref for Table {
    type Target = [Mount];

    fn deref(&self) -> &[Mount] {
        &self.mounts
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.mounts == other.mounts
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 300;
        writeln!(out, "{} mounts", self.len())?;
        self.text.lines().take(SHOWN).try_for_each(|line| writeln!(out, "{line}"))
    }
}

/// Any other path is an ordinary lookup from its nearest mount point. So while nothing new is
/// mounted, equal sights mean that every path shows the same file.
pub type Sights = BTreeMap<String, Option<Sight>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sight {
    /// Its device and inode.
    pub file: (u64, u64),
    flags: StatVfsMountFlags,
}

impl Sight {
    pub fn is_as_strict_as(self, other: Self) -> bool {
        self.flags.contains(other.flags)
    }

    fn of(path: &str) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { file: (file.dev(), file.ino()), flags: statvfs(path).ok()?.f_flag })
    }
}
