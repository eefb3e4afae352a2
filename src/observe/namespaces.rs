//! What other mount namespaces have on their copies of a stack. This table cannot show it, yet
//! an unmount would propagate to it.

use foldhash::HashSet;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::{mountinfo, processes};
use crate::facts::{ForeignMount, Known};
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;

/// With more layers than this, a namespace that shares them is too slow to read on spec.
const SHALLOW: usize = 1024;

/// Looks at the piles that may lose a layer: `stacks`, and stacked leaks.
pub fn foreign_mounts(
    tree: &Tree,
    stacks: &[Index],
    deadline: Deadline,
) -> Known<Vec<ForeignMount>> {
    let is_stacked_leak = |&top: &Index| {
        tree[top].is_cgroup() && tree.below(top).is_some() && *tree[top].root != *b"/"
    };
    let tops: Vec<_> = tree.tops().filter(is_stacked_leak).chain(stacks.iter().copied()).collect();
    let layers = || tops.iter().flat_map(|&top| tree.downwards(top));
    let mut sources: Vec<&Mount> =
        layers().map(|it| &tree[it]).filter(|it| it.shared.is_some()).collect();
    sources.dedup_by(|one, other| one.shows_same(other));
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let is_shallow = layers().count() <= SHALLOW;
    let mut found = Vec::new();
    for pid in processes::one_in_each_other_mount_namespace() {
        if !is_shallow && !tops.iter().any(|&top| covers_the_hosts_view(pid, &tree[top].point)) {
            continue;
        }
        let (table, _) = mountinfo::read_of(&pid.to_string(), deadline);
        match table.incomplete {
            // A process that has just ended has no table.
            Some(why) if !table.mounts.is_empty() => {
                return Err(format!("for process {pid}, {why}"));
            }
            _ => found.extend(on_sources(&Tree::new(&table.mounts), &sources, pid)),
        }
    }
    Ok(found)
}

/// The process sees the host's directory, and in it something else at `point`. Two lookups tell.
fn covers_the_hosts_view(pid: u32, point: &BytePath) -> bool {
    let root = BytePath::new(format!("/proc/{pid}/root"));
    let identity = |path: BytePath| {
        // From the kernel's cache, since a dead NFS or FUSE server would never answer.
        let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let stat = statx(CWD, path.as_path(), flags, StatxFlags::INO);
        stat.map(|it| (it.stx_dev_major, it.stx_dev_minor, it.stx_ino))
    };
    let is_same = |path: &[u8]| identity(root.join(path)) == identity(BytePath::new(path));
    // Before Linux 4.11 there is no statx, and every namespace has to be read.
    identity(BytePath::root()).is_err() || is_same(point.directory()) && !is_same(point)
}

fn on_sources(tree: &Tree, sources: &[&Mount], pid: u32) -> Vec<ForeignMount> {
    let devices: HashSet<_> = sources.iter().map(|it| it.device).collect();
    let mut found = Vec::new();
    for index in tree.indices() {
        let Some(parent) = tree.parent(index).filter(|&it| devices.contains(&tree[it].device))
        else {
            continue;
        };
        let (mount, on_device) = (&tree[index], tree[parent].device);
        let spot = tree[parent].locate(&mount.point);
        // A cgroup mount on a cgroup mount is the copy of a leak.
        let is_copy =
            |source: &Mount| mount.shows_same(source) || mount.is_cgroup() && source.is_cgroup();
        if !sources.iter().any(|it| (it.device, &it.root) == (on_device, &spot) && !is_copy(it)) {
            continue;
        }
        // As the layers under it go, it slides onto each of them in turn.
        let parents = tree
            .downwards(parent)
            .map(|it| &tree[it])
            .take_while(|it| it.shows_same(&tree[parent]));
        let mut groups: Vec<_> = parents.map(|it| (it.shared, it.master)).collect();
        groups.dedup();
        found.extend(groups.into_iter().map(|(parent_shared, parent_master)| ForeignMount {
            pid,
            point: mount.point.clone(),
            on_device,
            on_directory: spot.clone(),
            parent_shared,
            parent_master,
        }));
    }
    found
}
