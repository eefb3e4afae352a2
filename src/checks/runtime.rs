use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::{keeps_a_kubelet_waiting, unless_version_is_deferred};
use crate::checks::unknown::{Unknown, known, recorded};
use crate::checks::view::View;
use crate::facts::{Fact, Live, Need};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, contains};
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "runtime",
    title: "The runtime does not serve the CRI that the kubelet speaks",
    explanation: "\
The kubelet exits with one of:

    validate CRI v1 runtime API for endpoint ... unknown service runtime.v1.RuntimeService
    unknown service runtime.v1alpha2.RuntimeService

Docker's package of containerd turns the CRI off, and so does an error in containerd's settings for
it. Or the versions do not meet: kubelets from 1.26 speak only v1, which containerd serves from 1.6,
and those up to 1.22 only v1alpha2, which containerd 2 has dropped.

The kubelet also exits without a runtime. One that is stopped is an error, unless the kubelet's unit
starts it; one that does not answer is `unknown`. The hook says so only once the kubelet has failed, since at boot it often comes first. One
that k3s, RKE2 or k0s starts is not expected before they run.

The guard only reports this.",
    causes: &[STOPPED, SILENT, WRONG_CRI],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs,
    judge: |view, planner| unless_version_is_deferred(view, judge(view, planner)),
};

const STOPPED: Cause = Cause::new("runtime-stopped")
    .resting_on(&["containerRuntimeEndpoint"])
    .explaining(&[Complaint::Runtime, Complaint::Docker]);
const SILENT: Cause = Cause::new("runtime-silent");
const WRONG_CRI: Cause = Cause::new("cri-not-served")
    .resting_on(&["containerRuntimeEndpoint"])
    .explaining(&[Complaint::Runtime]);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let serves_v1 = view.live().ok().and_then(|live| live.runtime.serves_v1.known());
    let matters = |&serves_v1: &bool| !serves_v1 || !keeps_a_kubelet_waiting(view);
    serves_v1.is_some_and(matters).then_some(Need::OldCri).into_iter().collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let runtime = &view.live()?.runtime;
    let settings = view.settings()?;
    match runtime.serves_v1 {
        Fact::Known(true) | Fact::Failed(_) if keeps_a_kubelet_waiting(view) => {
            return Err(Unknown::left_out());
        }
        _ if launcher_starts_the_runtime(view) || view.uses_docker()? => {
            return Err(Unknown::left_out());
        }
        Fact::Failed(ref why) if runtime.is_stopped && would_stay_stopped(view) => {
            let finding = Finding::error(STOPPED, format!("the kubelet would not start: {why}"));
            return Ok(vec![
                finding.remedy("Start the runtime, or correct containerRuntimeEndpoint."),
            ]);
        }
        Fact::Failed(ref why) => {
            let finding = Finding::unknown(SILENT, why);
            return Ok(vec![finding.remedy(
                "The kubelet exits unless the runtime answers by the time that it starts.",
            )]);
        }
        _ => {}
    }
    let v1 = *recorded(&runtime.serves_v1, "whether the runtime serves the CRI")?;
    let v1alpha2 = known(&runtime.serves_v1alpha2, "whether the runtime serves older kubelets");
    let is_understood =
        view.by_version("which CRI the kubelet speaks", |kubelet| match v1alpha2 {
            _ if kubelet.speaks_cri_v1 && v1 => Some(true),
            _ if !kubelet.speaks_cri_v1alpha2 => Some(false),
            ref served => served.as_ref().ok().map(|serves| **serves),
        })?;
    Ok(match is_understood {
        Some(true) => Vec::new(),
        Some(false) => vec![misunderstanding(
            &settings.runtime_socket.clone().unwrap_or_else(BytePath::root),
            v1,
            v1alpha2.is_ok_and(|serves| *serves),
        )],
        None => v1alpha2.map(|_| Vec::new())?,
    })
}

fn would_stay_stopped(view: &View) -> bool {
    let unit = view.live().ok().and_then(|live| live.unit.known()?.as_ref());
    unit.is_some_and(|unit| unit.starts_a_runtime == Some(false))
}

fn misunderstanding(socket: &BytePath, v1: bool, v1alpha2: bool) -> Finding {
    let (serves, remedy) = match (v1, v1alpha2) {
        (true, _) => ("only the CRI v1", "Use a kubelet of 1.23 or later, or an older runtime."),
        (_, true) => ("only the CRI v1alpha2", "Upgrade the runtime: containerd to 1.6 or later."),
        _ if contains(socket, "containerd") => (
            "no CRI",
            "Take \"cri\" out of disabled_plugins in /etc/containerd/config.toml, and restart containerd. \
             If it is not there, containerd's log says why the plugin failed to load.",
        ),
        _ => (
            "no CRI",
            "Set containerRuntimeEndpoint to the socket of containerd, CRI-O or cri-dockerd.",
        ),
    };
    Finding::error(
        WRONG_CRI,
        format!("the kubelet would not start: the runtime at {socket} serves {serves}"),
    )
    .remedy(remedy)
}

/// Whether the runtime is down only because its launcher is.
fn launcher_starts_the_runtime(view: &View) -> bool {
    let starts_it = |live: &Live| {
        live.runtime.is_silent && live.launch.as_ref().is_some_and(|launch| launch.has_own_runtime)
    };
    view.node.live.as_ref().is_some_and(starts_it)
}
