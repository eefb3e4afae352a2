use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::{Unknown, known, recorded};
use crate::checks::view::View;
use crate::facts::trial::RefusedCheckpoint;
use crate::facts::{Checkpoint, Need};
use crate::model::kubelet::Complaint;
use crate::model::kubelet::checkpoint::{Hardware, Kind, State};
use crate::model::mounts::Tree;
use crate::plan::{Action, Cause, Finding, Step};

pub const CHECK: Check = Check {
    id: "checkpoints",
    title: "The kubelet will refuse one of its checkpoints",
    explanation: "\
The kubelet exits with one of:

    could not restore state from checkpoint: ..., please drain this node and delete the ... file
    current set of available CPUs ... doesn't match with CPUs in state
    the expected machine state is different from the real one

The CPU manager, the memory manager, the pods' allocations and dynamic resources each have a file in
the kubelet's directory. The guard itself finds what a crash or a reboot causes: a file that is empty
or cut short, or was written under another policy, or for other CPUs or NUMA memory. Whatever else
the kubelet refuses, such as a wrong checksum, the trial of `kubelet-settings` shows. A file that
the unit's own `ExecStartPre=` names is left to that command.

While no kubelet runs and no pod has a process, as after a reboot, `fix` renames the file to
`NAME.refused-INODE`, and the kubelet starts a new one. Otherwise drain the node first: without the
file, running pods would lose the CPUs and the memory that are theirs alone.",
    causes: &[DAMAGED, REFUSED],
    sign: None,
    runs: Runs::Always,
    repairs: true,
    after_reboot: AfterReboot::Stays,
    needs,
    judge,
};

const COMPLAINTS: &[Complaint] = &[
    Complaint::Checkpoint,
    Complaint::CheckpointOf(Kind::Cpu),
    Complaint::CheckpointOf(Kind::Memory),
    Complaint::CheckpointOf(Kind::Pods),
    Complaint::CheckpointOf(Kind::EarlyPods),
    Complaint::CheckpointOf(Kind::ActuatedPods),
    Complaint::CheckpointOf(Kind::Claims),
];
const DAMAGED: Cause = Cause::new("checkpoint-damaged").explaining(COMPLAINTS);
const REFUSED: Cause = Cause::new("checkpoint-refused")
    .resting_on(&["cpuManagerPolicy", "memoryManagerPolicy"])
    .explaining(COMPLAINTS);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let (Ok(live), Ok(directory)) = (view.live(), view.root_dir()) else { return Vec::new() };
    let mut needs = vec![Need::Checkpoints(directory.clone())];
    for checkpoint in live.host.checkpoints.known().into_iter().flatten() {
        needs.extend(checkpoint.state.depends_on_hardware().then_some(Need::Hardware));
        if let Ok(Some(_)) = objection(view, checkpoint) {
            needs.extend([Need::PodProcesses, Need::RunningKubelet]);
        }
    }
    needs
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    view.root_dir()?;
    let checkpoints =
        recorded(&live.host.checkpoints, "whether the kubelet accepts its checkpoints")?;
    let findings = checkpoints
        .iter()
        .map(|checkpoint| refusal(view, checkpoint).unwrap_or_else(|why| Some(why.into())));
    Ok(findings.flatten().collect())
}

/// Why a kubelet would refuse the file.
fn objection(view: &View, checkpoint: &Checkpoint) -> Result<Option<String>, Unknown> {
    let hardware = match &checkpoint.state {
        _ if checkpoint.is_handled_by_the_unit => return Ok(None),
        State::Unreadable(why) => {
            return Err(Unknown::because(format!(
                "cannot read {}: {why}",
                checkpoint.kind.file_name()
            )));
        }
        State::Damaged(why) | State::Corrupt(why) => return Ok(Some(why.clone())),
        state if state.depends_on_hardware() => {
            known(&view.live()?.host.hardware, "which CPUs and memory the node has")?
        }
        _ => &Hardware::default(),
    };
    let mismatch = checkpoint.state.mismatch(&view.settings()?.managers, hardware);
    Ok(mismatch.or(refused_in_trial(view, checkpoint)
        .map(|_| "a trial has shown that it gets further without it".into())))
}

fn refused_in_trial<'a>(view: &View<'a>, checkpoint: &Checkpoint) -> Option<&'a RefusedCheckpoint> {
    let mut refused = view.live().ok()?.trial.known()?.refused_checkpoints.iter();
    refused.find(|refused| (refused.kind, refused.inode) == (checkpoint.kind, checkpoint.inode))
}

fn refusal(view: &View, checkpoint: &Checkpoint) -> Result<Option<Finding>, Unknown> {
    let Some(objection) = objection(view, checkpoint)? else { return Ok(None) };
    let (path, settings) = (view.root_dir()?.join(checkpoint.kind.file_name()), view.settings()?);
    let (trial, question) =
        (refused_in_trial(view, checkpoint), format!("whether the kubelet reads {path}"));
    if trial.is_none()
        && !view
            .by_version(&question, |kubelet| kubelet.reads_checkpoint(checkpoint.kind, settings))?
    {
        return Ok(None);
    }
    let cause = if matches!(checkpoint.state, State::Damaged(_)) { DAMAGED } else { REFUSED };
    let finding = Finding::error(
        cause,
        format!("the kubelet would not start: it refuses {path}, because {objection}"),
    )
    .about(checkpoint.kind.file_name())
    .quoting(&trial.map(|refused| refused.quote.clone()).unwrap_or_default());
    let action = Action::planned(Step::set_aside(path.clone(), checkpoint.inode));
    Ok(Some(match obstacle(view)? {
        None => finding.remedy("`kubelet-guard fix` renames it, and the kubelet starts a new one.").actions(vec![action]),
        Some(obstacle) => finding.actions(vec![action.refused(obstacle)]).remedy(format!(
            "Undo the change, or drain the node, stop the kubelet and remove {}. With the drop-in, a reboot clears it.",
            path.shell_word()
        )),
    }))
}

fn obstacle(view: &View) -> Result<Option<String>, Unknown> {
    let host = &view.live()?.host;
    let example = host.pod_process.map(|pid| format!(" (process {pid})")).unwrap_or_default();
    Ok(match host.has_pod_processes.get() {
        Ok(true) => {
            Some(format!("pods are running{example}, and could lose what is allocated to them"))
        }
        Err(why) => Some(format!("whether pods run could not be seen: {why}")),
        _ if !view.settings()?.cgroups_per_qos => {
            Some("with cgroupsPerQOS off, cgroups do not show whether pods run".into())
        }
        _ => view
            .active_kubelet()
            .map(|kubelet| format!("{kubelet}, and would write the file again")),
    })
}
