use super::support::{Planner, unmounting};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::{DeadMount, Need};
use crate::model::kubelet::pods::PodVolume;
use crate::model::kubelet::{Complaint, DEFAULT_ROOT_DIR};
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::plan::{Cause, Cure, Finding};

pub const CHECK: Check = Check {
    id: "dead-mounts",
    title: "An NFS mount, or a volume's FUSE mount, is hung or disconnected",
    explanation: "\
Pods stay in Terminating or ContainerCreating, and the kubelet hangs or logs:

    transport endpoint is not connected
    stale file handle

Kubelets 1.21 to 1.31 ask every NFS mount for its size as they start. One that is hung, anywhere on
the node, makes them wait for ever without a word, and is an error.

The guard asks each NFS mount, and each network and FUSE filesystem under the kubelet's directory,
for its statistics, from a child process that it abandons after two seconds. While that process is
stuck, the mount counts as hung, and no other is started.

`check`, the timer and `watch` do this. The hook, `exec` and a plain `fix` leave it out unless
`--only` names it, so that a slow server never delays the kubelet. The guard only reports: the
server may come back, and unmounting would lose what is not yet written.",
    causes: &[DEAD, UNPROBED],
    sign: Some("`stat` of the mount hangs or fails"),
    runs: Runs::UnlessHurried,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const DEAD: Cause = Cause::new("dead-mount").explaining(&[Complaint::DeadMount]);
const UNPROBED: Cause = Cause::new("nfs-not-probed").cured_by(Cure::Guard);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    root_dir(view).map(Need::DeadMounts).into_iter().collect()
}

/// Without the kubelet's flags, its directory is taken to be the default, which few launchers change.
fn root_dir(view: &View) -> Result<BytePath, Unknown> {
    view.confirm_has_a_kubelet()?;
    // The directory may itself be on a dead mount.
    let named = view
        .settings()
        .map_or(BytePath::new(DEFAULT_ROOT_DIR), |settings| settings.root_dir.clone());
    Ok(view.root_dir().map_or(named, BytePath::clone))
}

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let live = view.live()?;
    let root_dir = &root_dir(view)?;
    view.whole_table()?;
    let dead = known(&live.dead_mounts, "whether the volumes answer")?;
    let waits = view
        .by_version("whether a hung NFS mount stops the kubelet", |kubelet| kubelet.waits_for_nfs);
    let stops_the_start = |mount: &DeadMount| mount.is_hung_nfs() && matches!(waits, Ok(true));
    let original = dead.first().and_then(|_| planner.original_tree());
    let tree = original.as_ref().unwrap_or(planner.tree());
    let mut findings: Vec<_> =
        dead.iter().map(|mount| describe(view, tree, mount, stops_the_start(mount))).collect();
    findings
        .extend(waits.err().filter(|_| dead.iter().any(DeadMount::is_hung_nfs)).map(Finding::from));
    let mounts = &view.node.table.mounts;
    if let Some(unprobed) = mounts.iter().find(|mount| {
        !live.has_probed_all_nfs && mount.is_nfs() && !mount.point.is_within(root_dir)
    }) {
        let summary = format!(
            "the NFS mount on {} was not probed, and a hung one can keep the kubelet from starting",
            unprobed.point
        );
        findings.push(
            Finding::unknown(UNPROBED, summary).remedy("Run `kubelet-guard check` on the node."),
        );
    }
    Ok(findings)
}

/// In an emptyDir every mount must go. Elsewhere another filesystem beneath may be alive, and stays.
fn detaching(tree: &Tree, point: &BytePath, is_in_an_empty_dir: bool) -> String {
    match tree.resolve(point).filter(|&top| tree[top].point == *point) {
        Some(top) if is_in_an_empty_dir => unmounting::off_an_empty_dir(tree, top),
        Some(top) => {
            let beneath =
                tree.downwards(top).skip_while(|&layer| tree[layer].device == tree[top].device);
            unmounting::upper_layers(tree, top, beneath.count())
        }
        None => format!("umount -lc {}", point.shell_word()),
    }
}

fn describe(
    view: &View,
    tree: &Tree,
    DeadMount { point, kind, symptom, .. }: &DeadMount,
    is_fatal: bool,
) -> Finding {
    let summary = format!("the {kind} mount on {point} is dead: {symptom}");
    let finding = match is_fatal {
        true => Finding::error(DEAD, format!("the kubelet would hang at its start: {summary}")),
        false => Finding::warning(DEAD, summary),
    };
    let is_in_an_empty_dir =
        PodVolume::of(point).and_then(PodVolume::depth_in_an_empty_dir).is_some();
    let command = detaching(tree, point, is_in_an_empty_dir);
    finding
        .about(point.to_string())
        .details(
            PodVolume::of(point).map(|volume| format!("It is a volume of {}.", view.pod(&volume.uid()))),
        )
        .remedy(match is_in_an_empty_dir {
            true => format!(
                "Run `{command}` before its server comes back: it is in an emptyDir, all of which the kubelet deletes when the pod ends."
            ),
            false => format!("Bring its server or daemon back, or give it up with `{command}`."),
        })
}
