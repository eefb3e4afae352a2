use std::cmp::Reverse;

use foldhash::HashMap;

use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::View;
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
    judge,
};

const DEFAULT_MOUNT_MAX: usize = 100_000;

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let mounts = &view.node.table.mounts;
    let known_limit = view.node.live.as_ref().and_then(|live| live.kernel.mount_max);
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
    // A sample finds the paths; its stride is prime, so as not to fall in step with the table.
    let stride = if mounts.len() > 10_000 { 97 } else { 1 };
    let sample: Vec<_> = mounts.iter().step_by(stride).map(|it| &*it.point).collect();
    let enough = sample.len().div_ceil(10).max(1);
    let mut crowded = Vec::new();
    let mut waiting = vec![(&b""[..], sample)];
    while let Some((directory, points)) = waiting.pop() {
        let children =
            || points.iter().filter_map(|point| Some((child_towards(directory, point)?, *point)));
        let mut counts = HashMap::<_, usize>::default();
        children().for_each(|(child, _)| *counts.entry(child).or_default() += 1);
        let mut rest = points.len();
        for (child, count) in counts.into_iter().filter(|&(_, count)| count >= enough) {
            waiting.push((child, children().filter(|it| it.0 == child).map(|it| it.1).collect()));
            rest -= count;
        }
        if rest >= enough {
            let path = BytePath::cleaned(directory);
            let count = mounts.iter().filter(|it| it.point.is_within(&path)).count();
            crowded.push((path, count));
        }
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
