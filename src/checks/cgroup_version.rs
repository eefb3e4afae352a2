use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::unless_version_is_deferred;
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::facts::Live;
use crate::model::cgroups::Layout;
use crate::model::kubelet::{Behaviour, Complaint};
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "cgroup-version",
    title: "The kubelet does not run on this node's cgroup version",
    explanation: "\
The kubelet exits with one of:

    kubelet is configured to not run on a host using cgroup v1
    mountpoint for cpu not found

`failCgroupV1` exists from kubelet 1.31 and is on by default from 1.35. A hybrid node counts as
v1. Kubelets before 1.19 do not run on v2.

The guard only reports this: the cgroup version is chosen at boot. The hook names it when systemd
restarts a kubelet that has failed, and `check` at any time.",
    causes: &[TOO_OLD, REFUSES_V1],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: super::needs_nothing,
    judge,
};

const TOO_OLD: Cause = Cause::new("too-old-for-cgroup-v2").explaining(&[Complaint::CgroupVersion]);
const REFUSES_V1: Cause = Cause::new("cgroup-v1-refused")
    .resting_on(&["failCgroupV1"])
    .explaining(&[Complaint::CgroupVersion]);

const REMEDY_ON_V1: &str =
    "Boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false.";

fn judge(view: &View, _: &mut Planner) -> Verdict {
    // A saved table shows the layout, so a version given with it is enough.
    if view.node.version.known().is_none() {
        view.live()?;
    }
    unless_version_is_deferred(view, mismatch(view).map(Vec::from_iter))
}

fn mismatch(view: &View) -> Result<Option<Finding>, Unknown> {
    Ok(match view.layout() {
        Layout::V2 => {
            let runs = view.by_version("whether the kubelet runs on cgroup v2", |kubelet| {
                kubelet.runs_on_v2
            })?;
            (!runs).then(|| {
                Finding::error(TOO_OLD, "the kubelet would not start: it is too old for cgroup v2")
                    .remedy("Upgrade the kubelet, or boot with systemd.unified_cgroup_hierarchy=0.")
            })
        }
        Layout::V1 | Layout::Hybrid => {
            let question = "whether the kubelet refuses cgroup v1";
            if flags_are_hidden(view) {
                return Ok(view.by_version(question, Behaviour::refuses_v1_by_default)?.then(|| {
                    Finding::warning(REFUSES_V1, "the kubelet refuses cgroup v1 unless failCgroupV1 is false, and its flags are hidden").remedy(REMEDY_ON_V1)
                }));
            }
            let settings = view.settings()?;
            view.by_version(question, |kubelet| kubelet.refuses_v1(settings))?.then(|| {
                let how = if settings.fail_cgroup_v1.is_some() {
                    "set to true"
                } else {
                    "true by default from 1.35"
                };
                Finding::error(REFUSES_V1, "the kubelet would not start: it refuses cgroup v1")
                    .detail(format!(
                        "failCgroupV1 is {how}, and the layout is {}.",
                        view.layout().name()
                    ))
                    .remedy(REMEDY_ON_V1)
            })
        }
        Layout::None => view.whole_table().map(|()| None)?,
    })
}

/// Whether there is a kubelet whose launcher does not show its flags. A snapshot without
/// `launch` does not tell that from other trouble with them.
fn flags_are_hidden(view: &View) -> bool {
    let hides_them = |live: &Live| {
        live.launch.as_ref().is_none_or(|launch| launch.is_opaque || launch.has_own_runtime)
    };
    view.settings().is_err() && view.node.live.as_ref().is_some_and(hides_them)
}
