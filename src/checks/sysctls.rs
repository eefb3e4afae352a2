use super::support::{Planner, user_namespace};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::support::hurry::unless_version_is_deferred;
use crate::checks::unknown::recorded;
use crate::checks::view::View;
use crate::facts::Need;
use crate::model::kubelet::Complaint;
use crate::model::kubelet::sysctls::WANTED;
use crate::model::words::list;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "sysctls",
    title: "A sysctl is not as the kubelet wants it, and it may not change it",
    explanation: "\
The kubelet exits with one of:

    invalid kernel flag: vm/overcommit_memory, expected value: 1, actual value: 0
    open /proc/sys/vm/overcommit_memory: read-only file system

It wants six sysctls, and sets them itself unless `protectKernelDefaults` is on or /proc/sys cannot
be written, as in many containers.

The guard only reports this, with the values to set.",
    causes: &[WRONG_VALUE],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: |_, _| vec![Need::Sysctls, Need::UserNamespace],
    judge: |view, planner| unless_version_is_deferred(view, judge(view, planner)),
};

const WRONG_VALUE: Cause = Cause::new("sysctl-wrong")
    .resting_on(&["protectKernelDefaults"])
    .explaining(&[Complaint::Sysctl]);

fn judge(view: &View, _: &mut Planner) -> Verdict {
    let sysctls = recorded(&view.live()?.host.sysctls, "how the kernel is set")?;
    let differing = WANTED.iter().filter_map(|&(name, wanted)| {
        Some((name, wanted, sysctls.get(name).filter(|sysctl| sysctl.value != wanted)?))
    });
    let mut wrong: Vec<_> = differing.collect();
    if wrong.is_empty() {
        return Ok(Vec::new());
    }
    let is_protected = view.settings()?.protects_kernel_defaults;
    wrong.retain(|(.., sysctl)| is_protected || !sysctl.is_writable);
    if wrong.is_empty() || !is_protected && user_namespace::is_tolerated(view)? {
        return Ok(Vec::new());
    }
    let cause = if is_protected {
        "protectKernelDefaults keeps it from setting"
    } else {
        "it cannot write"
    };
    let assignments: Vec<_> =
        wrong.iter().map(|(name, wanted, _)| format!("{name}={wanted}")).collect();
    let finding = Finding::error(
        WRONG_VALUE,
        format!(
            "the kubelet would not start: {cause} {}",
            list(wrong.iter().map(|sysctl| sysctl.0))
        ),
    )
    .details(
        wrong
            .iter()
            .map(|(name, wanted, sysctl)| format!("{name} is {}, not {wanted}", sysctl.value)),
    )
    .remedy(format!(
        "On the host, run `sysctl -w {}`, and put the same in /etc/sysctl.d/.",
        assignments.join(" ")
    ));
    Ok(vec![finding])
}
