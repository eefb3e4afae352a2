use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::{View, known};
use crate::facts::{DeadMount, Need};
use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::Tree;
use crate::plan::Finding;

pub const CHECK: Check = Check {
    id: "dead-mounts",
    title: "A volume's NFS or FUSE mount is hung or disconnected",
    explanation: "\
Pods stay in Terminating or ContainerCreating, and the kubelet hangs or logs:

    transport endpoint is not connected
    stale file handle

The guard asks each network and FUSE filesystem under the kubelet's directory for its statistics,
from a child process that it abandons after two seconds.

`fix` and `exec` leave this out unless `--only` names it, so that a slow server never delays the
kubelet. The guard only reports: the server may come back, and unmounting would lose what is not yet
written.",
    needs,
    judge,
};

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    view.root_dir().map(|it| Need::DeadMounts(it.clone())).into_iter().collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    view.root_dir()?;
    view.whole_table()?;
    let dead = known(&live.dead_mounts, "whether the volumes answer")?;
    let report = |DeadMount { point, kind, symptom }: &DeadMount| {
        Finding::warning(format!("the {kind} mount on {point} is dead: {symptom}"))
            .details(
                PodVolume::of(point)
                    .map(|it| format!("It is a volume of {}.", view.pod(&it.uid()))),
            )
            .remedy(format!(
                "Bring its server or daemon back, or give it up with `umount -l {}`.",
                point.shell_word()
            ))
    };
    Ok(dead.iter().map(report).collect())
}
