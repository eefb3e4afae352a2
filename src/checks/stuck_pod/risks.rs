//! What the mount tables alone show: mounts that a pod's end will erase, or that will keep it in Terminating.

use std::collections::BTreeMap;

use foldhash::HashSet;
use memchr::memmem::Finder;

use super::{INSIDE_AN_EMPTY_DIR, PUBLISHED_TWICE};
use crate::checks::support::unmounting;
use crate::checks::view::View;
use crate::model::kubelet::pods::{PodVolume, empty_dir_of};
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;
use crate::plan::{Finding, InvolvedPod, NoteToOwner, PodRole, Severity};

pub fn findings(view: &View, tree: &Tree) -> Vec<Finding> {
    let stuck = view
        .node
        .live
        .iter()
        .filter_map(|live| live.teardowns.known())
        .flat_map(|found| &found.stuck);
    let stuck: HashSet<_> = stuck.map(|pod| &pod.uid).collect();
    let mut by_volume = BTreeMap::<_, (PodVolume, Vec<Index>)>::new();
    for top in unusual_tops(tree) {
        let volume =
            PodVolume::of(&tree.get(top).point).filter(|volume| !stuck.contains(&volume.uid()));
        if let Some(volume) = volume {
            let key = (volume.uid(), volume.name(), volume.is_sub_path());
            by_volume.entry(key).or_insert((volume, Vec::new())).1.push(top);
        }
    }
    // A kubelet directory that is bound from another disk shows each mount under two paths.
    let finding = |(volume, tops): (PodVolume, Vec<Index>)| {
        inside_an_empty_dir(view, tree, &tops, volume)
            .or_else(|| tops.iter().find_map(|&top| published_twice(view, tree, top, volume)))
    };
    by_volume.into_values().filter_map(finding).collect()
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
fn will_be_erased(tree: &Tree, top: Index) -> bool {
    let mount = &tree[top];
    let Some(volume) = PodVolume::of(&mount.point) else { return false };
    let Some(depth) = volume.depth_in_an_empty_dir() else { return false };
    let lies_in_a_mount =
        tree.outer(top).is_some_and(|outer| PodVolume::of(&tree[outer].point).is_some());
    let shows_the_pods_own_files =
        PodVolume::of(&mount.root).is_some_and(|source| source.uid() == volume.uid());
    !(depth == 0 && mount.is_in_memory()
        || lies_in_a_mount
        || shows_the_pods_own_files
        || mount.flags.read_only)
}

fn inside_an_empty_dir(
    view: &View,
    tree: &Tree,
    tops: &[Index],
    volume: PodVolume,
) -> Option<Finding> {
    // A sidecar's daemon ends before the kubelet deletes anything, unless it runs outside the pod.
    let is_fuse = |top: Index| tree[top].filesystem.kind.starts_with("fuse");
    let erased: Vec<_> = tops.iter().copied().filter(|&top| will_be_erased(tree, top)).collect();
    let top = erased.iter().copied().min_by_key(|&top| is_fuse(top))?;
    let severity = if is_fuse(top) { Severity::Info } else { Severity::Warning };
    let (mount, directory) = (&tree[top], empty_dir_of(&tree[top].point)?);
    let (pod, name, kind) = (view.pod(&volume.uid()), volume.name(), &mount.filesystem.kind);
    let note = Some(NoteToOwner {
        problem: format!(
            "When this pod ends, the kubelet will erase the files of the {kind} mount inside its emptyDir {name}"
        ),
        advice: "Unmount that first. With `medium: Memory` it would block the pod's deletion.",
    });
    let others =
        erased.iter().filter(|&&other| other != top && tree[other].point.is_within(&directory));
    let others = Some(others.count()).filter(|&others| others > 0);
    let finding = Finding::new(INSIDE_AN_EMPTY_DIR, severity, format!("the kubelet will erase the files of the {kind} mount inside the emptyDir {name} when {pod} ends"))
        .about(format!("inside {}", mount.point))
        .detail(format!("It is on {}.", mount.point))
        .details(others.map(|others| format!("The same goes for {others} more in that emptyDir.")))
        .remedy(format!("Before the pod ends, run `{}`.", clearing(tree, top, &directory)?))
        .prevention(
            "Keep other mounts out of an emptyDir. With `medium: Memory` nothing is erased, but a mount \
             inside keeps the pod in Terminating until it is unmounted.",
        );
    Some(finding.pods([InvolvedPod { note, ..InvolvedPod::new(PodRole::Culprit, pod) }]))
}

/// The command that unmounts `top`, and any other mount in the emptyDir at `directory`.
fn clearing(tree: &Tree, top: Index, directory: &BytePath) -> Option<String> {
    match tree[top].point == *directory {
        true => Some(unmounting::off_an_empty_dir(tree, top)),
        false => unmounting::below(tree, directory),
    }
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
            .remedy(format!("Once the pod has stopped, run `{}`.", unmounting::pile(tree, top)))
            .prevention("Have the driver's NodePublishVolume do nothing if the path is mounted already.")
            .pods([InvolvedPod::new(PodRole::Victim, pod)])
    })
}
