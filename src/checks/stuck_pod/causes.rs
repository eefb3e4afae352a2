//! What holds a pod that is being torn down, and the shortest way out that deletes nothing.

use std::cmp::Reverse;

use crate::checks::view::View;
use crate::facts::teardown::{CsiDriver, LeftCgroup, LeftVolume, Process, StuckPod};
use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::BytePath;
use crate::model::words::count;

pub struct Cause {
    pub what: String,
    pub way_out: String,
}

pub fn of(view: &View, tree: &Tree, pod: &StuckPod) -> Vec<Cause> {
    let sub_paths = tops_within(tree, &pod.directory.join("volume-subpaths"));
    let mut causes = Vec::from_iter(of_sub_paths(view, tree, &sub_paths));
    // The kubelet turns to a volume only after its subPaths.
    let waits = |volume: &&LeftVolume| {
        sub_paths.iter().any(|&top| name_of(&tree[top].point) == name_of(&volume.point))
    };
    let volumes = pod.volumes.iter().filter(|volume| !waits(volume));
    causes.extend(volumes.filter_map(|volume| of_volume(view, tree, pod, volume)));
    causes.extend(pod.cgroup.as_ref().and_then(|cgroup| of_cgroup(view, cgroup)));
    causes
}

/// The pod's mounts, and their copies in other namespaces: any that is in use keeps all of them.
pub fn mounts_to_search(tree: &Tree, pod: &StuckPod) -> Vec<(u32, BytePath)> {
    let mounts = tops_within(tree, &pod.directory)
        .into_iter()
        .flat_map(|top| tree.removal(top).all().to_vec());
    mounts.map(|mount| (tree[mount].id, tree[mount].point.clone())).collect()
}

fn of_sub_paths(view: &View, tree: &Tree, tops: &[Index]) -> Option<Cause> {
    let first = &tree[*tops.first()?];
    let subject = format!("a subPath of its volume {}", name_of(&first.point));
    in_use(view, tree, tops, &subject).or_else(|| {
        let why = if first.deleted { ", and its source has been deleted" } else { "" };
        Some(Cause {
            what: format!("{subject} is still mounted{why}"),
            way_out: format!("Run `{}`.", unmounting(tree, tops)),
        })
    })
}

fn of_volume(view: &View, tree: &Tree, pod: &StuckPod, volume: &LeftVolume) -> Option<Cause> {
    let (name, tops) = (name_of(&volume.point), tops_within(tree, &volume.point));
    let subject = format!("its volume {name}");
    let (own, inside): (Vec<_>, Vec<_>) =
        tops.iter().partition(|&&top| tree[top].point == volume.point);
    if let Some(cause) = in_use(view, tree, &tops, &subject) {
        return Some(cause);
    }
    let (what, way_out) = match (inside.first(), &volume.driver, own.first()) {
        (Some(&top), ..) => (
            format!("{} is mounted inside {subject}", tree[top].point),
            format!("Run `{}`.", unmounting(tree, &inside)),
        ),
        (_, Some(CsiDriver::Unnamed), _) => {
            let unmount = if own.is_empty() {
                String::new()
            } else {
                format!("Run `{}`. ", unmounting(tree, &own))
            };
            (
                format!("the vol_data.json of {subject} is missing or damaged"),
                format!("{unmount}Restart the kubelet, which keeps the other pods."),
            )
        }
        (_, Some(CsiDriver::Gone(driver)), _) => (
            format!("{driver}, the CSI driver of {subject}, is gone"),
            format!("Run {driver} on this node again."),
        ),
        (_, _, Some(&top)) => (
            format!(
                "{subject} still has {} that nothing uses",
                count(tree.downwards(top).count(), "layer")
            ),
            format!("Run `{}`.", unmounting(tree, &own)),
        ),
        _ if volume.has_files => {
            let aside = view.root_dir().ok()?.join(format!("rescued-{}-{name}", pod.uid));
            (
                format!("{subject} is not mounted, and has files under its mount point"),
                format!(
                    "Move them aside, for they may be the only copy: `mv -T {} {}`.",
                    volume.point.shell_word(),
                    aside.shell_word()
                ),
            )
        }
        _ => return None,
    };
    Some(Cause { what, way_out })
}

fn in_use(view: &View, tree: &Tree, tops: &[Index], subject: &str) -> Option<Cause> {
    let copies = tops.iter().flat_map(|&top| tree.removal(top).all().to_vec());
    let ids: Vec<_> = copies.map(|mount| tree[mount].id).collect();
    let holders = view.node.live.iter().flat_map(|live| &live.holders);
    let processes: Vec<_> = holders
        .filter(|holder| ids.contains(&holder.mount_id))
        .map(|holder| &holder.process)
        .collect();
    let others = if processes.len() > 1 {
        format!(" and {} more", processes.len() - 1)
    } else {
        String::new()
    };
    let mut ways_out: Vec<_> = processes.iter().map(|process| stopping(view, process)).collect();
    ways_out.dedup();
    Some(Cause {
        what: format!("{subject} is in use by {}{others}", describe(view, processes.first()?)),
        way_out: ways_out.join(" "),
    })
}

fn of_cgroup(view: &View, cgroup: &LeftCgroup) -> Option<Cause> {
    let (what, way_out) = match (&cgroup.freezer, &cgroup.process) {
        (Some(file), _) => {
            let thawed = if file.name() == b"cgroup.freeze" { "0" } else { "THAWED" };
            ("its cgroup is frozen".into(), format!("Run `echo {thawed} >{}`.", file.shell_word()))
        }
        (_, Some(process)) if process.is_blocked => (
            format!("{} in its cgroup waits in the kernel", describe(view, process)),
            format!(
                "`cat /proc/{}/stack` shows for what. Mend that disk or server, or reboot.",
                process.pid
            ),
        ),
        (_, Some(process)) => (
            format!("{} is still in its cgroup", describe(view, process)),
            format!("Run `kill {}`.", process.pid),
        ),
        _ if cgroup.has_children => (
            "its cgroup has empty children".into(),
            format!(
                "Run `find {} -mindepth 1 -depth -type d -delete`.",
                cgroup.directory.shell_word()
            ),
        ),
        _ => return None,
    };
    Some(Cause { what, way_out })
}

fn describe(view: &View, Process { pid, name, unit, pod, .. }: &Process) -> String {
    let owner = pod
        .as_ref()
        .map(|uid| view.pod(uid).to_string())
        .or(unit.as_ref().map(|unit| BytePath::new(unit).to_string()));
    format!(
        "{name} (process {pid}{})",
        owner.map(|owner| format!(" of {owner}")).unwrap_or_default()
    )
}

/// A unit such as the runtime's or sshd's has more to do, so only the one process is to go.
fn stopping(view: &View, process: &Process) -> String {
    match &process.pod {
        Some(uid) => format!("Restart {}, or run `kill {}`.", view.pod(uid), process.pid),
        None => format!("Have its owner end that process, or run `kill {}`.", process.pid),
    }
}

/// The command that unmounts every layer of `tops`. A plain unmount would wait for a dead server.
pub fn unmounting(tree: &Tree, tops: &[Index]) -> String {
    let command = |layer: &Mount| {
        let is_remote = layer.is_nfs() || layer.filesystem.kind.starts_with("fuse");
        format!("umount {}{}", if is_remote { "-l " } else { "" }, layer.point.shell_word())
    };
    let layers = tops.iter().flat_map(|&top| tree.downwards(top));
    layers.map(|layer| command(&tree[layer])).collect::<Vec<_>>().join("; ")
}

/// The deepest come first.
fn tops_within(tree: &Tree, directory: &BytePath) -> Vec<Index> {
    let mut tops: Vec<_> = tree
        .tops()
        .filter(|&top| tree[top].point.is_within(directory) && tree.is_visible(top))
        .collect();
    tops.sort_unstable_by_key(|&top| (Reverse(tree[top].point.len()), top));
    tops
}

fn name_of(path: &BytePath) -> BytePath {
    PodVolume::of(path).map_or_else(|| path.clone(), PodVolume::name)
}
