//! Single mounts that hide a mount which a pod needs. They are only reported.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{COVERED_VOLUME, HIDDEN_NETNS, MOUNTED_AGAIN, STAGED_TWICE, find};
use crate::checks::support::unmounting;
use crate::checks::view::View;
use crate::model::kubelet::pods::{PodVolume, is_staging_path};
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::BytePath;
use crate::model::words::count;
use crate::plan::{Finding, InvolvedPod, PodRole};

/// A pod's volume, and the mount that is seen in its place.
pub struct CoveredVolume<'a> {
    top: &'a Mount,
    victim: String,
    /// The UID of the pod whose volume `top` shows, if that is still on the node.
    source: Option<String>,
    /// Either layer is mounted outside the pods' directories too, as a Bidirectional volume leaves it.
    has_spread: bool,
}

pub fn volumes<'a>(tree: &Tree<'a>) -> Vec<CoveredVolume<'a>> {
    let bottom = |top| tree.get(tree.downwards(top).last().unwrap_or(top));
    // A volume's own mount is the lowest, and is a whole filesystem.
    let is_foreign = |top| !tree[top].shows_same(bottom(top)) || *tree[top].root != *b"/";
    let volume_on =
        |top| PodVolume::of(&tree.get(top).point).filter(|_| !bottom(top).filesystem.is_users_fuse);
    let suspects: Vec<_> =
        tree.tops().filter(|&top| is_foreign(top) && volume_on(top).is_some()).collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    let private = tree.tops().filter_map(|top| {
        Some((bottom(top), volume_on(top).filter(|volume| volume.is_private())?))
    });
    let owners: HashMap<_, _> = private
        .filter(|(mount, _)| mount.is("tmpfs") && *mount.root == *b"/")
        .map(|(mount, volume)| (mount.source(), volume))
        .collect();
    let elsewhere: HashSet<_> = tree
        .indices()
        .map(|mount| tree.get(mount))
        .filter(|mount| mount.is("tmpfs") && PodVolume::of(&mount.point).is_none())
        .map(Mount::source)
        .collect();
    let covered = |top| {
        let (mount, volume) = (tree.get(top), volume_on(top)?);
        let source = owners.get(&mount.source()).copied().or_else(|| volume_on_disk(tree, mount));
        let (victim, source) = (volume.uid(), source.map(PodVolume::uid));
        let is_wrong = match &source {
            Some(source) => *source != victim,
            // A sidecar may mount on its own pod's emptyDir.
            None => volume.is_written_by_the_kubelet() && !mount.shows_same(bottom(top)),
        };
        let has_spread =
            [mount, bottom(top)].iter().any(|layer| elsewhere.contains(&layer.source()));
        (is_wrong && tree.is_visible(top)).then_some(CoveredVolume {
            top: mount,
            victim,
            source,
            has_spread,
        })
    };
    suspects.into_iter().filter_map(covered).collect()
}

/// The private volume in the kubelet's own directory that `mount` shows. Anywhere else, a pod may
/// have made directories with such names, and chosen them as a subPath.
fn volume_on_disk<'a>(tree: &Tree<'a>, mount: &'a Mount) -> Option<PodVolume<'a>> {
    let pods =
        mount.point.descent().map(BytePath::new).find(|path| PodVolume::of(path).is_some())?;
    let pods = BytePath::new(BytePath::new(pods.directory()).directory());
    let disk = tree.get(tree.resolve(&pods)?);
    let is_kubelets = mount.device == disk.device && mount.root.is_within(&disk.locate(&pods));
    PodVolume::of(&mount.root).filter(|volume| is_kubelets && volume.is_private())
}

/// A FUSE daemon may mount over its own dead mount, and autofs has its mounts on top of itself.
pub fn staged_twice(view: &View, tree: &Tree) -> Vec<Index> {
    let is_expected =
        |mount: Index| tree[mount].filesystem.kind.starts_with("fuse") || tree[mount].is("autofs");
    let is_fault = |&top: &Index| {
        tree.below(top).is_some_and(|below| !is_expected(below))
            && is_staging_path(&tree[top].point)
            && tree.is_visible(top)
            && !tree.stacks(top).iter().any(|stack| find::is_too_large(view, tree, stack))
    };
    tree.tops().filter(is_fault).collect()
}

/// The files that keep network namespaces alive, where their paths no longer lead to them.
pub fn network_namespaces(tree: &Tree) -> Vec<Index> {
    let is_hidden = |&top: &Index| {
        let pin = &tree[top];
        pin.is("nsfs")
            && pin.point.directory().ends_with(b"/netns")
            && tree.resolve(&pin.point).is_some_and(|mount| tree[mount].point != pin.point)
    };
    let mut hidden: Vec<_> = tree.tops().filter(is_hidden).collect();
    hidden.sort_unstable_by_key(|&mount| (&tree[mount].point, mount));
    hidden.dedup_by_key(|mount| &tree[*mount].point);
    hidden
}

pub fn findings(view: &View, tree: &Tree) -> impl Iterator<Item = Finding> {
    let (by_pods, by_unknown): (Vec<_>, Vec<_>) =
        volumes(tree).into_iter().partition(|volume| volume.source.is_some() || volume.has_spread);
    [
        describe_volumes(view, &by_pods),
        describe_mounted_again(view, &by_unknown),
        describe_staged(tree, &staged_twice(view, tree)),
        describe_network_namespaces(tree, &network_namespaces(tree)),
    ]
    .into_iter()
    .flatten()
}

fn describe_volumes(view: &View, volumes: &[CoveredVolume]) -> Option<Finding> {
    let files = |volume: &CoveredVolume| match &volume.source {
        Some(uid) => format!("the files of {}", view.pod(uid)),
        None => "other files than its own".into(),
    };
    let first = volumes.first()?;
    let more =
        if volumes.len() > 1 { format!(", one of {} such", volumes.len()) } else { String::new() };
    let mut finding = Finding::warning(COVERED_VOLUME, format!("a volume of {} shows {}{more}", view.pod(&first.victim), files(first)))
        .details(volumes.iter().map(|volume| format!("{} shows {}", volume.top.point, files(volume))))
        .detail("Pods with a volume inside a Bidirectional one mount over each other. A container that starts now gets the wrong files.")
        .remedy(match volumes.iter().any(|volume| volume.source.is_some()) {
            true => "Fix the volumes of those pods and delete them. Treat the secrets of each as known to the others.",
            false => "Delete that pod, and keep its replacement's volumes out of a Bidirectional one.",
        });
    for volume in volumes {
        let source = volume.source.iter().map(|uid| (PodRole::Source, uid));
        for (role, uid) in [(PodRole::Victim, &volume.victim)].into_iter().chain(source) {
            finding.pods.push(InvolvedPod::new(role, view.pod(uid)));
        }
    }
    finding.pods.sort_unstable_by(|one, other| (one.role, &one.pod).cmp(&(other.role, &other.pod)));
    finding.pods.dedup();
    Some(finding)
}

/// Nothing shows that the upper mount comes from another pod.
fn describe_mounted_again(view: &View, volumes: &[CoveredVolume]) -> Option<Finding> {
    let first = volumes.first()?;
    let name = PodVolume::of(&first.top.point)?.name();
    let victims: BTreeSet<_> = volumes.iter().map(|volume| &volume.victim).collect();
    let line = |CoveredVolume { top, .. }: &CoveredVolume| {
        format!("{} has another {} mount on top", top.point, top.filesystem.kind)
    };
    let finding = Finding::warning(MOUNTED_AGAIN, format!("the volume {name} of {} is mounted twice", view.pod(&first.victim)))
        .details(volumes.iter().map(line))
        .detail("The kubelet updates only the upper mount. A container that started before it keeps the old files, and a token among them expires.")
        .remedy("Delete the pod, so that its replacement gets a new volume.")
        .pods(victims.into_iter().map(|uid| InvolvedPod::new(PodRole::Victim, view.pod(uid))));
    Some(finding)
}

fn describe_staged(tree: &Tree, tops: &[Index]) -> Option<Finding> {
    let top = *tops.first()?;
    let first = &tree[top].point;
    let rest = if tops.len() > 1 { " Then check again for the next one." } else { "" };
    let line =
        |&top: &Index| format!("{}: {} layers", tree[top].point, tree.downwards(top).count());
    let finding = Finding::warning(STAGED_TWICE, format!("a CSI volume is staged more than once on {first}, and will not be unstaged"))
        .details(tops.iter().map(line))
        .detail("The driver unmounts one layer, so the volume stays attached to this node after its last pod.")
        .remedy(format!("Once no pod uses it, run `{}`.{rest}", unmounting::pile(tree, top)))
        .prevention("Have the driver's NodeStageVolume do nothing if the path is mounted already.");
    Some(finding)
}

fn describe_network_namespaces(tree: &Tree, hidden: &[Index]) -> Option<Finding> {
    let directory = BytePath::new(tree[*hidden.first()?].point.directory());
    let finding = Finding::warning(HIDDEN_NETNS, format!("a later mount on {directory} hides {}", count(hidden.len(), "network namespace")))
        .details(hidden.iter().map(|&mount| tree[mount].point.to_string()))
        .detail("Their pods run on, but the runtime and the CNI plugin can no longer enter or remove them.")
        .remedy("Drain the node and reboot it. Unmounting the later mount would hide the namespaces of newer pods instead.")
        .prevention(format!("Whatever binds {directory} onto itself must use `mount --rbind`, or run before the first pod."));
    Some(finding)
}
