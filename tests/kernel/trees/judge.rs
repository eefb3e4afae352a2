//! What a repair may do to a namespace, worked out without a model of propagation.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Host,
    /// A collapse has two known limits here: the top layer gets the host's flags, and a mount
    /// that only this namespace had hidden under the stack shows again.
    Container,
}

/// One namespace before the repair.
pub struct Witness {
    side: Side,
    unmount_copies: bool,
    table: Table,
    sights: Sights,
    /// Mount points that lead to none of their mounts.
    hidden: BTreeSet<String>,
}

impl Witness {
    pub fn new(side: Side, unmount_copies: bool) -> Self {
        let table = Table::read();
        note(&format!("the {side:?} before the repair: {table:?}"));
        let sights = table.sights();
        let is_hidden = |point: &&String| {
            side == Side::Container
                && mount_id(point).is_none_or(|id| table.at(point).all(|it| it.id != id))
        };
        let hidden = sights.keys().filter(is_hidden).cloned().collect();
        Self { side, unmount_copies, table, sights, hidden }
    }

    /// Only leaks and duplicates went, and only paths in a leak show something else.
    /// Returns whether a hidden mount shows again.
    pub fn confirm_no_harm(&self) -> bool {
        let Self { side, table, .. } = self;
        let left = Table::read().ids();
        let (stayed, went): (Vec<_>, Vec<_>) = table.iter().partition(|it| left.contains(&it.id));
        let (leaks, others): (Vec<&Mount>, Vec<_>) = went.iter().partition(|it| self.may_go(it));
        for mount in others {
            let is_duplicate = (stayed.iter())
                .any(|it| it.device == mount.device && is_within(&mount.point, &it.point));
            assert!(is_duplicate, "the {side:?} lost mount {} on {}", mount.id, mount.point);
        }
        let mut has_uncovered = false;
        for (path, sight) in table.sights() {
            let was_in_a_leak = leaks.iter().any(|leak| is_within(&path, &leak.point));
            let before = self.sights[&path];
            let is_same = match side {
                Side::Host => sight == before,
                Side::Container => sight.map(|it| it.file) == before.map(|it| it.file),
            };
            if !was_in_a_leak && !is_same {
                assert!(self.hidden.contains(&path), "in the {side:?}, {path} has changed");
                has_uncovered = true;
            }
        }
        has_uncovered
    }

    /// A leak, part of a copy of /sys/fs/cgroup that has one among its own mounts, or a copy that
    /// the guard was told to unmount.
    fn may_go(&self, mount: &Mount) -> bool {
        let directory = |it: &Mount| it.point.rsplit_once('/').unwrap().0.to_owned();
        let tree = if mount.is_cgroup() { directory(mount) } else { mount.point.clone() };
        let is_tree = tree.ends_with("/sys/fs/cgroup");
        let has_leak = || self.table.iter().any(|it| is_leak(it) && directory(it) == tree);
        let is_unwanted = self.unmount_copies && (is_tree || mount.is_cgroup());
        is_leak(mount) || tree != "/sys/fs/cgroup" && (is_unwanted || is_tree && has_leak())
    }
}

pub fn is_leak(mount: &Mount) -> bool {
    mount.is_cgroup() && mount.root.contains(POD)
}

fn is_within(path: &str, directory: &str) -> bool {
    Path::new(path).starts_with(directory)
}

/// The mount in which a lookup of `path` ends.
fn mount_id(path: &str) -> Option<u64> {
    let file = File::open(path).ok()?;
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap();
    Some(info.lines().find_map(|line| line.strip_prefix("mnt_id:\t")?.parse().ok()).unwrap())
}
