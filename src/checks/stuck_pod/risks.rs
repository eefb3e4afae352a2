//! What the mount tables alone show: mounts that a pod's end will erase, or that outlast it.

use std::collections::BTreeMap;

use foldhash::HashSet;
use memchr::memmem::Finder;

use super::causes::unmounting;
use super::{INSIDE_AN_EMPTY_DIR, KEPT_OPEN, PUBLISHED_TWICE};
use crate::checks::view::View;
use crate::facts::Namespace;
use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::{Index, Mount, Tree};
use crate::plan::{Finding, InvolvedPod, NoteToOwner, PodRole, Severity};

pub fn findings(view: &View, tree: &Tree) -> Vec<Finding> {
    let stuck = view
        .node
        .live
        .iter()
        .filter_map(|live| live.teardowns.known())
        .flat_map(|found| &found.stuck);
    let stuck: HashSet<_> = stuck.map(|pod| &pod.uid).collect();
    // A kubelet directory that is bound from another disk shows each mount under two paths.
    let mut volumes = BTreeMap::new();
    for top in unusual_tops(tree) {
        let volume =
            PodVolume::of(&tree.get(top).point).filter(|volume| !stuck.contains(&volume.uid()));
        if let Some(volume) = volume {
            volumes
                .entry((volume.uid(), volume.name(), tree[top].point.name()))
                .or_insert((top, volume));
        }
    }
    let of_host = volumes.into_values().filter_map(|(top, volume)| {
        inside_an_empty_dir(view, tree, top, volume)
            .or_else(|| published_twice(view, tree, top, volume))
    });
    of_host.chain(kept_open(view)).collect()
}

/// The visible mounts that cover another mount, or may lie in an emptyDir.
fn unusual_tops(tree: &Tree) -> impl Iterator<Item = Index> {
    let empty_dir = Finder::new("~empty-dir/");
    tree.tops().filter(move |&top| {
        let mount = &tree[top];
        (tree.below(top).is_some() || empty_dir.find(&mount.point).is_some())
            && !mount.filesystem.is_users_fuse
    })
}

/// The kubelet's `teardownDefault` removes the directory recursively, and does not stop at mounts.
fn inside_an_empty_dir(view: &View, tree: &Tree, top: Index, volume: PodVolume) -> Option<Finding> {
    let (mount, depth) = (&tree[top], volume.depth_in_an_empty_dir()?);
    let is_in_memory = |mount: &Mount| mount.is("tmpfs") || mount.is("hugetlbfs");
    let lies_in_a_mount =
        tree.outer(top).is_some_and(|outer| PodVolume::of(&tree[outer].point).is_some());
    let shows_the_pods_own_files =
        PodVolume::of(&mount.root).is_some_and(|source| source.uid() == volume.uid());
    if depth == 0 && is_in_memory(mount)
        || lies_in_a_mount
        || shows_the_pods_own_files
        || mount.flags.read_only
    {
        return None;
    }
    // A sidecar's daemon ends before the kubelet deletes anything, unless it runs outside the pod.
    let severity =
        if mount.filesystem.kind.starts_with("fuse") { Severity::Info } else { Severity::Warning };
    let (pod, name, kind) = (view.pod(&volume.uid()), volume.name(), &mount.filesystem.kind);
    let note = Some(NoteToOwner {
        problem: format!(
            "When this pod ends, the kubelet will erase the files of the {kind} mount inside its emptyDir {name}"
        ),
        advice: "Unmount that first, or give the emptyDir `medium: Memory`.",
    });
    let finding = Finding::new(INSIDE_AN_EMPTY_DIR, severity, format!("the kubelet will erase the files of the {kind} mount inside the emptyDir {name} when {pod} ends"))
        .about(format!("inside {}", mount.point))
        .detail(format!("It is on {}.", mount.point))
        .remedy(format!("Before the pod ends, run `{}`.", unmounting(tree, &[top])))
        .prevention("Keep other mounts out of an emptyDir, or give it `medium: Memory`.");
    Some(finding.pods([InvolvedPod { note, ..InvolvedPod::new(PodRole::Culprit, pod) }]))
}

/// A deeper stack is for `mount-stack`, which collapses it.
fn published_twice(view: &View, tree: &Tree, top: Index, volume: PodVolume) -> Option<Finding> {
    let (layers, below) = (tree.downwards(top).count(), tree.below(top)?);
    // A FUSE daemon may mount over its own dead mount. A table without devices cannot tell.
    let is_repeated = view.node.table.is_flat || tree[top].shows_same(&tree[below]);
    (volume.is_published_by_a_driver() && !volume.is_sub_path() && is_repeated && layers < view.policy.stack_depth).then(|| {
        let pod = view.pod(&volume.uid());
        Finding::warning(PUBLISHED_TWICE, format!("the volume {} of {pod} is mounted {layers} times, so the pod will stay in Terminating", volume.name()))
            .about(format!("twice on {}", tree[top].point))
            .detail("Its driver unmounts one layer, and the kubelet waits for the others to go.")
            .remedy(format!("Once the pod has stopped, run `umount {}` for each layer that is left.", tree[top].point.shell_word()))
            .prevention("Have the driver's NodePublishVolume do nothing if the path is mounted already.")
            .pods([InvolvedPod::new(PodRole::Victim, pod)])
    })
}

/// Disks that the host has unmounted, and of which another namespace has a pod's mount.
fn kept_open(view: &View) -> Vec<Finding> {
    let is_disk = |mount: &Mount| mount.device.0 != 0 || mount.is_nfs();
    let on_the_host: HashSet<_> = view.node.table.mounts.iter().map(|mount| mount.device).collect();
    let namespaces = view.node.namespaces().iter().filter(|_| view.node.table.incomplete.is_none());
    let finding = |namespace: &Namespace| {
        let mut left = namespace
            .table
            .mounts
            .iter()
            .filter(|mount| is_disk(mount) && !on_the_host.contains(&mount.device));
        let volume = left.find_map(|mount| PodVolume::of(&mount.point))?;
        let holder = namespace
            .pod
            .as_ref()
            .map_or(namespace.name.to_string(), |uid| view.pod(uid).to_string());
        let remedy = match (&namespace.pod, namespace.name.pid) {
            (None, Some(pid)) => {
                format!("Restart the service that `systemctl status {pid}` names.")
            }
            _ => "Restart that pod.".into(),
        };
        let finding = Finding::warning(
            KEPT_OPEN,
            format!(
                "{holder} keeps the disk of volume {} of {} open, through a copy of its mount",
                volume.name(),
                view.pod(&volume.uid())
            ),
        )
        .about(format!("copy of {}", volume.name()))
        .remedy(remedy)
        .prevention("Give its volume of the host's files `mountPropagation: HostToContainer`.");
        Some(finding.pods(
            namespace.pod.iter().map(|uid| InvolvedPod::new(PodRole::Blocker, view.pod(uid))),
        ))
    };
    namespaces.filter_map(finding).collect()
}
