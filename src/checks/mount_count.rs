use std::cmp::Reverse;
use std::collections::HashMap;

use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::known;
use crate::checks::view::View;
use crate::model::kubelet::Complaint;
use crate::model::mounts::Mount;
use crate::model::path::{BytePath, components, contains};
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "mount-count",
    title: "The mount table is nearly full, or is filling",
    explanation: "\
At `fs.mount-max`, 100,000 by default, every new mount and container fails with:

    error mounting /var/lib/kubelet/pods/... to rootfs: no space left on device

The guard warns at three quarters of the limit, and names the paths that fill the table. It judges
a saved table against the default limit. Before that, it warns of a directory in which 1,000 entries
have mounts, or 4,000 where a runtime keeps one for each container.

It repairs nothing itself; `mount-stack` and `cgroup-leak` clear the mounts that are theirs.",
    causes: &[NEARLY_FULL, GATHERING],
    sign: Some("/proc/mounts is long, with many different paths"),
    runs: Runs::AtEveryGlance,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs: super::needs_nothing,
    judge,
};

const NEARLY_FULL: Cause =
    Cause::new("mount-table-nearly-full").explaining(&[Complaint::FullMountTable]);
const GATHERING: Cause = Cause::new("mounts-gathering");

const DEFAULT_MOUNT_MAX: usize = 100_000;

/// More than a node has pods, and more than it has containers.
const MANY_ENTRIES: usize = 1_000;
const MANY_CONTAINERS: usize = 4_000;
const RUNTIME_NAMES: [&str; 4] = ["containerd", "containers", "crio", "docker"];

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let mounts = &view.node.table.mounts;
    let known_limit = match &view.node.live {
        Some(live) => *known(&live.kernel.mount_max, "how many mounts the kernel allows")?,
        None => None,
    };
    let limit = known_limit.unwrap_or(DEFAULT_MOUNT_MAX);
    if mounts.len() < limit - limit / 4 {
        return match leaking_directories(mounts) {
            Some(finding) => Ok(vec![finding]),
            None => view.whole_table().map(|()| Vec::new()),
        };
    }
    let which = if known_limit.is_some() { "fs.mount-max" } else { "the default fs.mount-max" };
    let finding = Finding::warning(
        NEARLY_FULL,
        format!("{} mounts are near {which} of {limit}", mounts.len()),
    )
    .details(crowded_paths(mounts))
    .remedy(format!(
        "Stop whatever mounts these, and unmount them. `sysctl -w fs.mount-max={}` buys time.",
        2 * limit.max(mounts.len())
    ));
    Ok(vec![finding])
}

/// Leaked cgroup mounts are left to their own check.
fn leaking_directories(mounts: &[Mount]) -> Option<Finding> {
    let points = mounts.iter().filter(|mount| !mount.is_cgroup()).map(|mount| &mount.point);
    let mut found = large_directories(points.collect(), MANY_ENTRIES);
    found.retain(|directory| {
        // containerd keeps a temporary mount only while it prepares a container.
        let is_runtimes = RUNTIME_NAMES.iter().any(|name| contains(&directory.path, name))
            && !contains(&directory.path, "/tmpmounts");
        directory.entries >= if is_runtimes { MANY_CONTAINERS } else { MANY_ENTRIES }
    });
    let Directory { path, mounts, .. } = found.first()?;
    let line = |directory: &Directory| {
        format!("{}: {} entries have mounts", directory.path, directory.entries)
    };
    let finding = Finding::warning(
        GATHERING,
        format!("{mounts} mounts have gathered under {path}"),
    )
    .details(found.iter().map(line))
    .remedy("Stop whatever mounts there without unmounting, and unmount those that nothing uses.");
    Some(finding)
}

/// The deepest paths that each hold a tenth of the table or more.
fn crowded_paths(mounts: &[Mount]) -> Vec<String> {
    let enough = mounts.len().div_ceil(10).max(1);
    let found =
        large_directories(mounts.iter().map(|mount| &mount.point).collect(), enough).into_iter();
    let crowded = found.filter(|directory| directory.mounts - directory.in_large_entries >= enough);
    crowded
        .map(|directory| format!("{} at or below {}", directory.mounts, directory.path))
        .collect()
}

struct Directory {
    path: BytePath,
    /// At or below it.
    mounts: usize,
    /// How many of its entries have mounts at or below them.
    entries: usize,
    /// The mounts of those entries that are large directories themselves.
    in_large_entries: usize,
}

/// The directories with `enough` of these mount points at or below them, the fullest first.
fn large_directories(points: Vec<&BytePath>, enough: usize) -> Vec<Directory> {
    let mut found = Vec::new();
    let mut waiting = vec![(
        BytePath::new("/"),
        Vec::from_iter(points.into_iter().map(|point| components(point))),
    )];
    while let Some((path, points)) = waiting.pop() {
        let mounts = points.len();
        let mut by_entry = HashMap::<_, Vec<_>>::new();
        for mut names in points {
            if let Some(entry) = names.next() {
                by_entry.entry(entry).or_default().push(names);
            }
        }
        let entries = by_entry.len();
        by_entry.retain(|_, points| points.len() >= enough);
        let in_large_entries = by_entry.values().map(Vec::len).sum();
        waiting.extend(by_entry.into_iter().map(|(entry, points)| (path.join(entry), points)));
        found.push(Directory { path, mounts, entries, in_large_entries });
    }
    found.sort_by_key(|directory| (Reverse(directory.mounts), directory.path.clone()));
    found
}
