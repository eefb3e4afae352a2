use super::support::Planner;
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::keeps_a_kubelet_waiting;
use crate::checks::unknown::{known, recorded};
use crate::checks::view::View;
use crate::facts::{InotifyShortage, Need};
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::words::list;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "inotify",
    title: "Root has no inotify instances or watches left",
    explanation: "\
The kubelet exits with `Failed to start cAdvisor` and one of:

    inotify_init: too many open files
    inotify_add_watch /sys/fs/cgroup: no space left on device

The limits are per user, and every container that runs as root shares them. The guard tries for the
five instances that a kubelet needs to start, and for one watch, and names the programs that hold
the most. Beside a running kubelet it is a warning, since a restart frees that kubelet's own.

It only reports this. The hook tries for a watch, which takes some 10 ms, once the kubelet has failed.",
    causes: &[USED_UP],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs,
    judge,
};

const USED_UP: Cause = Cause::new("inotify-used-up").explaining(&[Complaint::Inotify]);

fn needs(view: &View, _: &Tree) -> Vec<Need> {
    let is_used_up =
        view.live().is_ok_and(|live| live.host.inotify.known().is_some_and(Option::is_some));
    let probe = Need::Inotify { tries_a_watch: !keeps_a_kubelet_waiting(view) };
    [probe].into_iter().chain(is_used_up.then_some(Need::RunningKubelet)).collect()
}

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let live = view.live()?;
    let shortage = recorded(&live.host.inotify, "whether inotify is used up")?;
    let Some(InotifyShortage { limit, value, holders }) = shortage else { return Ok(Vec::new()) };
    let finding = match known(&live.running_kubelet, "whether a kubelet runs")? {
        Some(_) => Finding::warning(
            USED_UP,
            format!("root has used up {limit}, so a restarted kubelet may fail"),
        ),
        None => Finding::error(
            USED_UP,
            format!("the kubelet would not start: root has used up {limit}"),
        ),
    };
    let held = holders.iter().map(|(program, count)| format!("{program} has {count}"));
    let least = if limit.ends_with("watches") { 524_288 } else { 1024 };
    let raised = value.unwrap_or(0).saturating_mul(2).max(least);
    let finding = finding
        .details(value.map(|limit| format!("The limit is {limit}.")))
        .details((!holders.is_empty()).then(|| format!("Of those, {}.", list(held))))
        .remedy(format!("Run `sysctl -w {limit}={raised}`, and put the same in /etc/sysctl.d/."));
    Ok(vec![finding])
}
