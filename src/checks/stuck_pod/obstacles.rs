//! What holds a pod that is being torn down, and the shortest remedy that deletes no file.

use std::collections::{BTreeMap, BTreeSet};

use super::orphans::in_every_hierarchy;
use crate::checks::support::unmounting;
use crate::checks::view::View;
use crate::facts::teardown::{CsiDriver, LeftCgroup, LeftVolume, MOST_HOLDERS, Process, StuckPod};
use crate::model::kubelet::pods::{PodVolume, empty_dir_of};
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;
use crate::model::words::{count, list, shorten};

const MOST_PATH_BYTES: usize = 120;

pub struct Obstacle {
    pub what: String,
    pub remedy: String,
}

/// Returns none if nothing is known to hold the pod.
pub fn of(view: &View, tree: &Tree, pod: &StuckPod) -> Vec<Obstacle> {
    let directory = pod.directory.join("volume-subpaths");
    let sub_paths = unmounting::piles_below(tree, &directory);
    let mut obstacles = Vec::from_iter(of_sub_paths(view, tree, &directory, &sub_paths));
    // The kubelet unmounts a volume only after its subPaths, so until then its mount is no fault.
    let waiting: BTreeSet<_> = sub_paths.iter().map(|&top| name_at(&tree[top].point)).collect();
    for volume in &pod.volumes {
        let subject = subject(volume);
        obstacles.extend(match waiting.contains(&name_of(volume)) {
            true => mounted_inside(tree, &volume.point, &subject),
            false => in_use(view, tree, &volume.point, &subject)
                .or_else(|| mounted_inside(tree, &volume.point, &subject))
                .or_else(|| of_volume(view, tree, pod, volume)),
        });
    }
    obstacles.extend(pod.cgroup.as_ref().and_then(|cgroup| of_cgroup(view, tree, cgroup)));
    obstacles
}

/// What is left of a pod that nothing is known to hold.
pub fn unexplained(view: &View, pod: &StuckPod) -> Obstacle {
    let names: BTreeSet<_> = pod.volumes.iter().map(name_of).collect();
    let left = match names.len() {
        0 => "its cgroup is empty and has not been removed".into(),
        1 => format!("its volume {} is not mounted and has not been removed", list(names)),
        _ => format!("its volumes {} are not mounted and have not been removed", list(names)),
    };
    let uid = BytePath::new(&pod.uid).shell_word();
    let unit = view.node.live.as_ref().and_then(|live| live.unit.known()?.as_ref());
    let search = match unit {
        Some(unit) => format!(
            "`journalctl -u {} | grep {uid} | tail` shows why it fails.",
            BytePath::new(&unit.name).shell_word()
        ),
        None => format!("Search its log for {uid}."),
    };
    let has_an_empty_dir = pod.volumes.iter().any(|volume| empty_dir_of(&volume.point).is_some());
    let slow = if has_an_empty_dir { "A large emptyDir takes time to delete. " } else { "" };
    Obstacle {
        what: format!("{left}, for no known cause"),
        remedy: format!("{slow}The kubelet tries again every two minutes. {search}"),
    }
}

/// The id and the mount point of each mount whose use would hold the pod.
pub fn mounts_to_search(tree: &Tree, pod: &StuckPod) -> Vec<(u32, BytePath)> {
    let blocks = pod.volumes.iter().filter(|volume| volume.block_name.is_some());
    let directories = blocks.map(|volume| &volume.point).chain([&pod.directory]);
    let mounts = directories.flat_map(|directory| mounts_and_copies(tree, directory));
    mounts.map(|mount| (tree[mount].id, tree[mount].point.clone())).collect()
}

/// Every layer at or below `directory`, and its copies: any that is in use keeps all of them.
fn mounts_and_copies(tree: &Tree, directory: &BytePath) -> BTreeSet<Index> {
    let tops = tree.tops().filter(|&top| tree[top].point.is_within(directory));
    let layers: Vec<_> = tops.flat_map(|top| tree.downwards(top)).collect();
    let mut found = unmounting::copies_of(tree, &layers);
    found.extend(layers);
    found
}

fn of_sub_paths(
    view: &View,
    tree: &Tree,
    directory: &BytePath,
    tops: &[Index],
) -> Option<Obstacle> {
    let first = &tree[*tops.first()?];
    let subject = format!("a subPath of its volume {}", name_at(&first.point));
    in_use(view, tree, directory, &subject).or_else(|| {
        let why = if first.deleted { ", and its source has been deleted" } else { "" };
        Some(Obstacle {
            what: format!("{subject} is still mounted{why}"),
            remedy: format!("Run `{}`.", unmounting::below(tree, directory)?),
        })
    })
}

fn mounted_inside(tree: &Tree, point: &BytePath, subject: &str) -> Option<Obstacle> {
    let first = &tree[*unmounting::piles_below(tree, point).first()?].point;
    let inner = BytePath::new(first.below(point)?).to_string();
    Some(Obstacle {
        what: format!("{subject} has a mount inside, on {}", shorten(&inner, MOST_PATH_BYTES)),
        remedy: format!("Run `{}`.", unmounting::below(tree, point)?),
    })
}

fn of_volume(view: &View, tree: &Tree, pod: &StuckPod, volume: &LeftVolume) -> Option<Obstacle> {
    let (name, point, subject) = (name_of(volume), &volume.point, subject(volume));
    let own = tree.resolve(point).filter(|&top| tree[top].point == *point);
    let (what, remedy) = match (&volume.driver, own) {
        (Some(CsiDriver::Unnamed), _) => {
            let unmount = own.map(|top| format!("Run `{}`. ", unmounting::pile(tree, top)));
            (
                format!("the vol_data.json of {subject} is missing or damaged"),
                format!(
                    "{}Restart the kubelet, which keeps the other pods.",
                    unmount.unwrap_or_default()
                ),
            )
        }
        (Some(CsiDriver::Gone(driver)), _) => (
            format!("{driver}, the CSI driver of {subject}, is gone"),
            format!("Run {driver} on this node again."),
        ),
        (_, Some(top)) => {
            let usage = match has_searched_everywhere(view) {
                true => " that no process uses",
                false => ", and not every process could be examined",
            };
            (
                format!(
                    "{subject} still has {}{usage}",
                    count(tree.downwards(top).count(), "layer")
                ),
                format!("Run `{}`.", unmounting::pile(tree, top)),
            )
        }
        _ if volume.has_files => {
            let aside = view.root_dir().ok()?.join(format!("rescued-{}-{name}", pod.uid));
            (
                format!("{subject} is not mounted, and has files under its mount point"),
                format!(
                    "Move them aside, because they may be the only copy: `mv -T {} {}`.",
                    point.shell_word(),
                    aside.shell_word()
                ),
            )
        }
        _ => return None,
    };
    Some(Obstacle { what, remedy })
}

fn has_searched_everywhere(view: &View) -> bool {
    let teardowns = view.node.live.as_ref().and_then(|live| live.teardowns.known());
    teardowns.is_some_and(|found| found.has_searched_every_process)
        && view.whole_namespaces().is_ok()
}

fn in_use(view: &View, tree: &Tree, directory: &BytePath, subject: &str) -> Option<Obstacle> {
    let ids: BTreeSet<_> =
        mounts_and_copies(tree, directory).into_iter().map(|mount| tree[mount].id).collect();
    let holders = view.node.live.iter().flat_map(|live| &live.holders);
    let by_pid: BTreeMap<_, _> = holders
        .filter(|holder| ids.contains(&holder.mount_id))
        .map(|holder| (holder.process.pid, &holder.process))
        .collect();
    let processes: Vec<_> = by_pid.into_values().take(MOST_HOLDERS).collect();
    let others = match processes.len() {
        0 | 1 => String::new(),
        MOST_HOLDERS => format!(" and at least {} more", MOST_HOLDERS - 1),
        number => format!(" and {} more", number - 1),
    };
    Some(Obstacle {
        what: format!("{subject} is in use by {}{others}", describe(view, processes.first()?)),
        remedy: stopping(view, &processes),
    })
}

/// Names the processes and not their unit, which may be the runtime's or sshd's.
fn stopping(view: &View, processes: &[&Process]) -> String {
    let pids: Vec<_> = processes.iter().map(|process| process.pid.to_string()).collect();
    let gently = match &processes[0].pod {
        Some(uid) if processes.iter().all(|process| process.pod.as_ref() == Some(uid)) => {
            format!("Restart {}", view.pod(uid))
        }
        _ if pids.len() == 1 => "Have its owner end that process".into(),
        _ => "Have their owners end those processes".into(),
    };
    format!("{gently}, or run `kill {}`.", pids.join(" "))
}

fn of_cgroup(view: &View, tree: &Tree, cgroup: &LeftCgroup) -> Option<Obstacle> {
    let (what, remedy) = match (&cgroup.freezer, &cgroup.process) {
        (Some(file), _) => {
            let thawed = if file.name() == b"cgroup.freeze" { "0" } else { "THAWED" };
            ("its cgroup is frozen".into(), format!("Run `echo {thawed} >{}`.", file.shell_word()))
        }
        (_, Some(process)) if process.is_blocked => (
            format!("{} in its cgroup waits in the kernel", describe(view, process)),
            format!(
                "`cat /proc/{}/stack` shows what it waits for. Fix that disk or server, or reboot.",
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
                "Run `find {} -xdev -mindepth 1 -depth -type d -delete`.",
                in_every_hierarchy(tree, &cgroup.directory)
            ),
        ),
        _ => return None,
    };
    Some(Obstacle { what, remedy })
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

fn subject(volume: &LeftVolume) -> String {
    let kind = if volume.block_name.is_some() { "block volume" } else { "volume" };
    format!("its {kind} {}", name_of(volume))
}

fn name_of(volume: &LeftVolume) -> BytePath {
    volume.block_name.clone().unwrap_or_else(|| name_at(&volume.point))
}

fn name_at(path: &BytePath) -> BytePath {
    PodVolume::of(path).map_or_else(|| path.clone(), PodVolume::name)
}
