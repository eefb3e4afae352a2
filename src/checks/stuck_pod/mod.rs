mod copies;
mod obstacles;
mod orphans;
mod risks;

use self::obstacles::Obstacle;
use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::teardown::StuckPod;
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
gone, files under the mount point, or a cgroup that is frozen or busy. Raw block volumes count too,
and a pod is named even if no cause is known. The remedy is a command to paste into bash.
Never use `rm -rf` on a pod's directory: it deletes through the mounts.

While the pod still runs, the guard warns of a mount inside an emptyDir that is on disk. When the
pod ends, the kubelet deletes that directory with all that is mounted in it. With `medium: Memory`
nothing is erased, but the mount keeps the pod in Terminating. The guard also warns of a CSI volume
that is published twice, of a disk that a copy of its mount keeps open after its pod has gone, and
of orphaned directories and cgroups.

The guard only reports this, and the hook leaves it out.",
    causes: &[STUCK, ORPHANS, INSIDE_AN_EMPTY_DIR, PUBLISHED_TWICE, KEPT_OPEN],
    sign: Some("the pod is Terminating, or has been deleted"),
    runs: Runs::UnlessHurried,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const STUCK: Cause = Cause::new("pod-stuck").explaining(&[Complaint::Teardown]);
const ORPHANS: Cause = Cause::new("pod-leftovers").explaining(&[Complaint::Teardown]);
const INSIDE_AN_EMPTY_DIR: Cause = Cause::new("mount-inside-empty-dir");
const PUBLISHED_TWICE: Cause = Cause::new("volume-published-twice");
const KEPT_OPEN: Cause = Cause::new("disk-kept-open");

/// Further remedies are left to the next check, so that a finding fits a screen.
const MOST_REMEDY_BYTES: usize = 900;

fn needs(view: &View, tree: &Tree) -> Vec<Need> {
    let (Ok(live), Ok(root_dir)) = (view.live(), view.root_dir()) else { return Vec::new() };
    let mut needs = vec![Need::Namespaces, Need::Teardowns(root_dir.clone(), view.pods())];
    let stuck = live.teardowns.known().map_or(&[][..], |teardowns| &teardowns.stuck);
    let in_use: Vec<_> =
        stuck.iter().flat_map(|pod| obstacles::mounts_to_search(tree, pod)).collect();
    if !stuck.is_empty()
        || !risks::findings(view, tree).is_empty()
        || !copies::disks_elsewhere(view).is_empty()
    {
        needs.push(Need::Pods);
    }
    if !in_use.is_empty() {
        needs.push(Need::Holders(in_use));
    }
    needs
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let original = planner.original_tree();
    let tree = original.as_ref().unwrap_or(planner.tree());
    let mut findings = risks::findings(view, tree);
    findings.extend(copies::findings(view));
    let fact = view.node.live.as_ref().map_or(&Fact::NotRead, |live| &live.teardowns);
    if !matches!(fact, Fact::NotRead) {
        match known(fact, "whether a pod is stuck")
            .and_then(|known| view.whole_table().map(|()| known))
        {
            Ok(teardowns) => {
                findings
                    .extend(teardowns.stuck.iter().filter_map(|pod| of_stuck_pod(view, tree, pod)));
                findings.extend(orphans::finding(view, tree, teardowns));
            }
            Err(unknown) => findings.push(unknown.into()),
        }
    } else if findings.is_empty() {
        return Err(Unknown::left_out());
    }
    Ok(findings)
}

/// Returns None if nothing holds the pod, and the kubelet has finished with it.
fn of_stuck_pod(view: &View, tree: &Tree, stuck: &StuckPod) -> Option<Finding> {
    let mut obstacles = obstacles::of(view, tree, stuck);
    if obstacles.is_empty() && !stuck.has_lost_its_cgroup {
        obstacles.push(obstacles::unexplained(view, stuck));
    }
    let (first, others) = obstacles.split_first()?;
    let pod = view.pod(&stuck.uid);
    let known_as = pod.name.is_none().then(|| {
        let host_name = stuck.host_name.as_ref().map(|name| format!("the host name {name} and ")).unwrap_or_default();
        format!(
            "It had {host_name}the containers {}. `kubectl get pods -A -o custom-columns=NAMESPACE:.metadata.namespace,NAME:.metadata.name,UID:.metadata.uid | grep {}` finds it.",
            list(&stuck.containers),
            BytePath::new(&stuck.uid).shell_word()
        )
    });
    let since = match stuck.is_undated {
        true => "The node does not show when the teardown began. Check again in a minute before you act."
            .into(),
        false => format!("The kubelet has been trying for {} minutes.", stuck.seconds / 60),
    };
    let finding =
        Finding::warning(STUCK, format!("{pod} cannot finish terminating: {}", first.what))
            .about(&stuck.uid)
            .details(others.iter().map(|obstacle| format!("Also, {}.", obstacle.what)))
            .detail(since)
            .details(known_as)
            .remedy(remedies(first, others));
    Some(finding.pods([InvolvedPod::new(PodRole::Victim, pod)]))
}

fn remedies(first: &Obstacle, others: &[Obstacle]) -> String {
    let mut all = first.remedy.clone();
    for Obstacle { remedy, .. } in others {
        if all.contains(remedy) {
            continue;
        } else if all.len() + remedy.len() > MOST_REMEDY_BYTES {
            return all + " Then check again for the rest.";
        }
        all = format!("{all} {remedy}");
    }
    all
}
