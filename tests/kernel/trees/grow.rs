//! Growing a random mount tree, with leaks and stacks in it.

use std::fs::{self, File};
use std::path::Path;

use fastrand::Rng;
use nix::mount::MsFlags;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::harness::*;

/// The container that has a process, and the one whose cgroup is deleted once it has leaked.
pub const LIVE: u32 = 1;
const DELETED: u32 = 2;
const CONTAINERS: u32 = 4;

/// One mount can double the table, and a recursive bind can square it.
const ROOM_FOR_A_BIND: usize = 120;
const ROOM_FOR_AN_RBIND: usize = 50;

pub struct Garden {
    pub container: Option<Namespace>,
    /// Keeps mounts busy.
    open: Vec<File>,
}

impl Garden {
    pub fn grow(node: &Node, seed: u64) -> Self {
        let cgroups = (1..=CONTAINERS).map(|number| node.container(number)).collect();
        let mut gardener = Gardener { node, cgroups, rng: Rng::with_seed(seed) };
        let mut garden = Self { container: None, open: Vec::new() };
        for _ in 0..gardener.rng.u32(4..16) {
            match (gardener.rng.u32(..12), &garden.container) {
                (0, None) => garden.container = Some(gardener.start_container()),
                (0..3, Some(container)) => {
                    note("in the container:");
                    container.enter(|| gardener.step());
                }
                (3, _) => garden.open.extend(gardener.open()),
                _ => gardener.step(),
            }
        }
        // This fails where the directory is a mount point, or is hidden.
        for directory in node.directories(&gardener.cgroups[DELETED as usize - 1]) {
            let _ = fs::remove_dir(directory);
        }
        garden
    }
}

struct Gardener<'a> {
    node: &'a Node,
    cgroups: Vec<String>,
    rng: Rng,
}

impl Gardener<'_> {
    fn start_container(&mut self) -> Namespace {
        let is_peer = self.rng.bool();
        note(if is_peer { "a peer namespace starts" } else { "a slave namespace starts" });
        if is_peer { Namespace::peer() } else { Namespace::slave() }
    }

    fn open(&mut self) -> Option<File> {
        let point = self.mount_point()?;
        note(&format!("open {point}"));
        File::open(point).ok()
    }

    /// A step that the tree has no room or no directory for is left out.
    fn step(&mut self) {
        let (source, target) = (self.path(), self.path());
        let _ = match self.rng.u32(..20) {
            0..2 => try_tmpfs(&target),
            2 => self.mount_point().and_then(|point| try_tmpfs(&point)),
            3..5 => try_mount(&source, &target, MsFlags::empty()),
            5..7 => try_mount(&source, &target, RECURSIVE),
            7..10 => self.change_a_mount(),
            10..12 => self.leak(&target),
            12 => self.leak_in_the_tree(),
            13..15 => self.leak_tree(&target),
            15 => try_mount("/sys/fs/cgroup", &format!("{target}/sys/fs/cgroup"), RECURSIVE),
            _ => self.stack(&source, &target),
        };
    }

    /// There are few, so that steps meet.
    fn path(&mut self) -> String {
        [self.pick(&["/run/a", "/run/b", "/var/c"]), self.pick(&["", "", "/x", "/y", "/x/y"])]
            .concat()
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    fn mount_point(&mut self) -> Option<String> {
        let table = Table::read();
        let points = table.iter().map(|mount| &mount.point);
        let mut points: Vec<_> =
            points.filter(|it| it.starts_with("/run/") || it.starts_with("/var/")).collect();
        // The table's order differs between kernels.
        points.sort();
        self.rng.choice(points).cloned()
    }

    fn cgroup(&mut self) -> String {
        self.rng.choice(&self.cgroups).unwrap().clone()
    }

    fn change_a_mount(&mut self) -> Option<()> {
        let point = self.mount_point()?;
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        let changes: [&[MsFlags]; 7] = [
            &[PRIVATE],
            &[SLAVE],
            &[SLAVE, SHARED],
            &[PRIVATE, SHARED],
            &[SLAVE | RECURSIVE],
            &[PRIVATE | RECURSIVE],
            &[read_only],
        ];
        self.pick(&changes).iter().try_for_each(|&flags| try_change(flags, &point))
    }

    fn leak(&mut self, target: &str) -> Option<()> {
        let point = match self.rng.u32(..4) {
            0 => self.mount_point()?,
            1 => target.into(),
            _ => format!("{target}/leak"),
        };
        try_mount(&self.node.directory(&self.cgroup()), &point, MsFlags::empty())
    }

    fn leak_in_the_tree(&mut self) -> Option<()> {
        let [source, other] = [(); 2].map(|()| self.node.directory(&self.cgroup()));
        let target = self.pick(&[&source, &source, &other, &self.node.directory("")]).clone();
        try_mount(&source, &target, MsFlags::empty())
    }

    fn leak_tree(&mut self, rootfs: &str) -> Option<()> {
        let tree = format!("{rootfs}/sys/fs/cgroup");
        if self.rng.u32(..4) > 0 {
            try_tmpfs(&tree)?;
        }
        let cgroup = self.cgroup();
        let shown = [&*cgroup, self.pick(&[&*cgroup, &*cgroup, ""])];
        (self.node.names.iter().zip(shown)).try_for_each(|(name, cgroup)| {
            let source = format!("/sys/fs/cgroup/{name}{cgroup}");
            try_mount(&source, &format!("{tree}/{name}"), MsFlags::empty())
        })
    }

    fn stack(&mut self, source: &str, target: &str) -> Option<()> {
        if self.rng.bool() {
            try_tmpfs(source)?;
        }
        let flags = self.pick(&[MsFlags::empty(), RECURSIVE]);
        let cut = self.pick(&[None, None, Some(PRIVATE), Some(SLAVE)]);
        (0..self.rng.u32(3..5)).try_for_each(|_| {
            try_mount(source, target, flags)?;
            cut.map_or(Some(()), |cut| try_change(cut, target))
        })
    }
}

fn has_room(room: usize) -> Option<()> {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    (table.lines().count() < room).then_some(())
}

/// A directory made in a cgroup would outlast this tree.
fn try_mkdir(path: &str) -> Option<()> {
    let nearest = Path::new(path).ancestors().find(|it| it.exists())?;
    let is_possible = nearest == path || statfs(nearest).ok()?.filesystem_type() == TMPFS_MAGIC;
    is_possible.then(|| fs::create_dir_all(path).ok())?
}

fn try_tmpfs(path: &str) -> Option<()> {
    has_room(ROOM_FOR_A_BIND)?;
    try_mkdir(path)?;
    tmpfs(path);
    note(&format!("tmpfs {path}"));
    Some(())
}

fn try_mount(source: &str, target: &str, flags: MsFlags) -> Option<()> {
    let is_recursive = flags == RECURSIVE;
    has_room(if is_recursive { ROOM_FOR_AN_RBIND } else { ROOM_FOR_A_BIND })?;
    try_mkdir(source)?;
    try_mkdir(target)?;
    try_bind(source, target, flags).ok()?;
    note(&format!("{} {source} {target}", if is_recursive { "rbind" } else { "bind" }));
    Some(())
}

fn try_change(flags: MsFlags, path: &str) -> Option<()> {
    try_make(flags, path).ok()?;
    note(&format!("make {flags:?} {path}"));
    Some(())
}
