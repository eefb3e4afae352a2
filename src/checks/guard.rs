use super::{AfterReboot, Check, Runs};
use crate::model::kubelet::Complaint;
use crate::plan::{Cause, Cure, Finding};

pub const CHECK: Check = Check {
    id: "guard",
    title: "The guard's own trouble",
    explanation: "\
The guard reports under this id when its settings file is invalid, when it runs out of time, when
another repair holds the lock for too long, and when it meets a bug of its own. The severity is
always `unknown`, which holds no kubelet back, and `--only` and `--skip` do not hide it. Without the
lock the other checks still look, and harm that they find stays unrepaired.

In a container or a chroot that is not the kubelet's, the mounts say nothing of the node, so the guard
checks and repairs nothing. `--host` takes it to the node, from a privileged pod with `hostPID`.

An invalid setting is ignored. If it may have been meant to limit or steer repairs, nothing is
repaired until it is fixed, and harm still holds the kubelet back. Whatever a run leaves undone,
the next one finishes.",
    causes: &[FOREIGN_CONTAINER, INVALID_SETTING, LOCKED, OUT_OF_TIME, FAILED],
    sign: None,
    runs: Runs::Always,
    repairs: false,
    after_reboot: AfterReboot::Stays,
    needs: super::needs_nothing,
    // The guard's own run has these causes, so they rest on no fact of the node.
    judge: |_, _| Ok(Vec::new()),
};

const FOREIGN_CONTAINER: Cause = Cause::new("foreign-container");
pub const INVALID_SETTING: Cause = Cause::new("invalid-setting");
pub const LOCKED: Cause = Cause::new("lock-held").cured_by(Cure::Guard);
pub const OUT_OF_TIME: Cause =
    Cause::new("out-of-time").explaining(&[Complaint::NoVerdict]).cured_by(Cure::Guard);
pub const FAILED: Cause = Cause::new("guard-failed").cured_by(Cure::Guard);

pub fn in_a_foreign_container() -> Finding {
    let finding = Finding::unknown(
        FOREIGN_CONTAINER,
        "the guard runs in a container that is not the kubelet's, and does not see the node's mounts",
    );
    let remedy =
        "Add --host, in a privileged container that has the host's PID namespace (hostPID).";
    Finding { check: CHECK.id, ..finding.remedy(remedy) }
}
