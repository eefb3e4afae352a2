use std::cmp::Reverse;

use foldhash::HashMap;

use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::{View, known};
use crate::model::mounts::Mount;
use crate::model::path::BytePath;
use crate::plan::Finding;

pub const CHECK: Check = Check {
    id: "mount-count",
    title: "The mount table is nearly full",
    explanation: "\
At `fs.mount-max`, 100,000 by default, every new mount and container fails with:

    no space left on device

The guard warns at three quarters of the limit, and names the paths that fill the table. It judges
a saved table against the default limit.

It repairs nothing itself; `mount-stack` and `cgroup-leak` clear the mounts that are theirs.",
    needs: super::needs_nothing,
    judge,
};

const DEFAULT_MOUNT_MAX: usize = 100_000;

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let mounts = &view.node.table.mounts;
    let known_limit = match &view.node.live {
        Some(live) => *known(&live.kernel.mount_max, "how many mounts the kernel allows")?,
        None => None,
    };
    let limit = known_limit.unwrap_or(DEFAULT_MOUNT_MAX);
    if mounts.len() < limit - limit / 4 {
        return view.whole_table().map(|()| Vec::new());
    }
    let which = if known_limit.is_some() { "fs.mount-max" } else { "the default fs.mount-max" };
    let finding = Finding::warning(format!("{} mounts are near {which} of {limit}", mounts.len()))
        .about("count")
        .details(
            crowded_paths(mounts).iter().map(|(path, count)| format!("{count} at or below {path}")),
        )
        .remedy("Stop whatever mounts these, and unmount them. `sysctl fs.mount-max=N` buys time.");
    Ok(vec![finding])
}

/// The deepest paths that each hold a tenth of the table or more.
fn crowded_paths(mounts: &[Mount]) -> Vec<(BytePath, usize)> {
    let enough = mounts.len().div_ceil(10).max(1);
    let mut crowded = Vec::new();
    let mut waiting = vec![(&b""[..], mounts.iter().map(|it| &*it.point).collect::<Vec<_>>())];
    while let Some((directory, points)) = waiting.pop() {
        let mut by_child = HashMap::<_, Vec<_>>::default();
        for point in &points {
            if let Some(child) = child_towards(directory, point) {
                by_child.entry(child).or_default().push(*point);
            }
        }
        by_child.retain(|_, points| points.len() >= enough);
        if points.len() - by_child.values().map(Vec::len).sum::<usize>() >= enough {
            crowded.push((BytePath::cleaned(directory), points.len()));
        }
        waiting.extend(by_child);
    }
    crowded.sort_by_key(|(path, count)| (Reverse(*count), path.clone()));
    crowded
}

/// `/a/b` for `/a` and `/a/b/c`.
fn child_towards<'a>(directory: &[u8], point: &'a [u8]) -> Option<&'a [u8]> {
    let start = directory.len() + 1;
    let rest = point.get(start..).filter(|rest| !rest.is_empty())?;
    Some(&point[..start + memchr::memchr(b'/', rest).unwrap_or(rest.len())])
}
