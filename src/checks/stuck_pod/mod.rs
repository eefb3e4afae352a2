mod causes;
mod risks;

use super::support::Planner;
use super::{Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::teardown::{StuckPod, Teardowns};
use crate::facts::{Fact, Need};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Finding, InvolvedPod, PodRole};

pub const CHECK: Check = Check {
    id: "stuck-pod",
    title: "A pod cannot finish terminating, or its end would erase a mount",
    explanation: "\
A pod stays in Terminating, and the kubelet logs one of:

    UnmountVolume.TearDown failed for volume ...: device or resource busy
    Pod is terminated, but some volumes have not been cleaned up
    orphaned pod ... found, but failed to rmdir() volume

Three minutes into a teardown, the guard names the pod, the volume and what holds it: a process, a
mount inside, a layer that the driver left, a subPath, a missing vol_data.json, a driver that is
gone, files under the mount point, or a cgroup that is frozen or busy. The remedy is a command to
paste. Never use `rm -rf` on a pod's directory: it deletes through the mounts.

While the pod still runs, the guard warns of a mount inside an emptyDir that is on disk. When the
pod ends, the kubelet deletes that directory with all that is mounted in it. It also warns of a CSI
volume that is published twice, of a disk that a copy of its mount keeps open after its pod has
gone, and of orphaned directories and cgroups.

The guard only reports this, and the hook leaves it out.",
    causes: &[STUCK, ORPHANS, INSIDE_AN_EMPTY_DIR, PUBLISHED_TWICE, KEPT_OPEN],
    sign: Some("the pod is Terminating, or has been deleted"),
    runs: Runs::UnlessHurried,
    repairs: false,
    needs,
    judge,
};

const STUCK: Cause = Cause::new("pod-stuck").explaining(&[Complaint::Teardown]);
const ORPHANS: Cause = Cause::new("pod-leftovers").explaining(&[Complaint::Teardown]);
const INSIDE_AN_EMPTY_DIR: Cause = Cause::new("mount-inside-empty-dir");
const PUBLISHED_TWICE: Cause = Cause::new("volume-published-twice");
const KEPT_OPEN: Cause = Cause::new("disk-kept-open");

/// The kubelet makes a pod's cgroup a moment before its directory, and removes it a moment after.
const MANY_CGROUPS: usize = 10;

fn needs(view: &View, tree: &Tree) -> Vec<Need> {
    let (Ok(live), Ok(root_dir)) = (view.live(), view.root_dir()) else { return Vec::new() };
    let mut needs = vec![Need::Namespaces, Need::Teardowns(root_dir.clone(), view.pods())];
    let stuck = live.teardowns.known().map_or(&[][..], |teardowns| &teardowns.stuck);
    let in_use: Vec<_> = stuck.iter().flat_map(|pod| causes::mounts_to_search(tree, pod)).collect();
    if !stuck.is_empty() || !risks::findings(view, tree).is_empty() {
        needs.push(Need::Pods);
    }
    if !in_use.is_empty() {
        needs.push(Need::Holders(in_use));
    }
    needs
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let tree = planner.tree();
    let mut findings = risks::findings(view, tree);
    let fact = view.node.live.as_ref().map_or(&Fact::NotRead, |live| &live.teardowns);
    if !matches!(fact, Fact::NotRead) {
        match known(fact, "whether a pod is stuck")
            .and_then(|known| view.whole_table().map(|()| known))
        {
            Ok(teardowns) => {
                findings
                    .extend(teardowns.stuck.iter().filter_map(|pod| of_stuck_pod(view, tree, pod)));
                findings.extend(of_orphans(teardowns));
            }
            Err(unknown) => findings.push(unknown.into()),
        }
    } else if findings.is_empty() {
        return Err(Unknown::left_out());
    }
    Ok(findings)
}

/// Returns None if nothing holds the pod, as while a large emptyDir is being deleted.
fn of_stuck_pod(view: &View, tree: &Tree, stuck: &StuckPod) -> Option<Finding> {
    let causes = causes::of(view, tree, stuck);
    let (pod, minutes) = (view.pod(&stuck.uid), stuck.seconds / 60);
    let known_as = pod.name.is_none().then(|| {
        let host_name = stuck.host_name.as_ref().map(|name| format!("the host name {name} and ")).unwrap_or_default();
        format!(
            "It had {host_name}the containers {}. `kubectl get pods -A -o custom-columns=NAMESPACE:.metadata.namespace,NAME:.metadata.name,UID:.metadata.uid | grep {}` finds it.",
            list(&stuck.containers),
            BytePath::new(&stuck.uid).shell_word()
        )
    });
    let finding = Finding::warning(
        STUCK,
        format!("{pod} cannot finish terminating: {}", causes.first()?.what),
    )
    .about(&stuck.uid)
    .details(causes[1..].iter().map(|cause| format!("Also, {}.", cause.what)))
    .detail(format!("The kubelet has been trying for {minutes} minutes."))
    .details(known_as)
    .remedy(causes.iter().map(|cause| &*cause.way_out).collect::<Vec<_>>().join(" "));
    Some(finding.pods([InvolvedPod::new(PodRole::Victim, pod)]))
}

fn of_orphans(
    Teardowns { orphaned_directories: directories, orphaned_cgroups: cgroups, .. }: &Teardowns,
) -> Option<Finding> {
    if directories.is_empty() && cgroups.len() < MANY_CGROUPS {
        return None;
    }
    let summary = format!(
        "pods that are gone have left directories ({}) and cgroups ({}) behind",
        directories.len(),
        cgroups.len()
    );
    let example = directories.iter().chain(cgroups).next()?.shell_word();
    Some(Finding::warning(ORPHANS, summary).details([&directories[..], cgroups].concat().iter().map(BytePath::to_string)).remedy(format!(
        "For each, run as in `find {example} -xdev -depth -type d -empty -delete`, which deletes no file and enters no mount. \
         Move aside what is then left under volumes/, for it may be the only copy."
    )))
}
