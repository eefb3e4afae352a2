use super::support::{Planner, user_namespace};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::unless_version_is_deferred;
use crate::checks::unknown::recorded;
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "kmsg",
    title: "The kubelet cannot open /dev/kmsg",
    explanation: "\
The kubelet exits with:

    failed to create kubelet: open /dev/kmsg: no such file or directory

It reads the kernel's log to learn of processes that are killed for lack of memory. Nodes that are
LXC containers, and units with `PrivateDevices=` or `ProtectKernelLogs=`, do not have it. In a user
namespace the `KubeletInUserNamespace` gate makes the kubelet do without.

The guard only reports this.",
    causes: &[NO_KMSG],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: |_, _| vec![Need::Kmsg, Need::UserNamespace],
    judge: |view, planner| unless_version_is_deferred(view, judge(view, planner)),
};

const NO_KMSG: Cause = Cause::new("kmsg-unusable").explaining(&[Complaint::Kmsg]);

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let error = recorded(&view.live()?.host.kmsg_error, "whether /dev/kmsg opens")?;
    let Some(error) = error else { return Ok(Vec::new()) };
    if user_namespace::is_tolerated(view)? {
        return Ok(Vec::new());
    }
    let finding = Finding::error(
        NO_KMSG,
        format!("the kubelet would not start: it cannot open /dev/kmsg: {error}"),
    )
    .remedy(
        "Give its container or unit the device, or run `mknod /dev/kmsg c 1 11` at every boot. \
         In a user namespace, turn the KubeletInUserNamespace gate on.",
    );
    Ok(vec![finding])
}
