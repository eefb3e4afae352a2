use super::Check;

pub const CHECK: Check = Check {
    id: "guard",
    title: "The guard's own trouble",
    explanation: "\
The guard reports under this id when its settings file is invalid, when it runs out of time, when
another repair holds the lock for too long, and when it meets a bug of its own. The severity is
always `unknown`, which holds no kubelet back, and `--only` and `--skip` do not hide it. Without the
lock the other checks still look, and harm that they find stays unrepaired.

An invalid settings file means report mode until it is mended. Whatever a run leaves undone, the
next one finishes.",
    symptoms: &["kubelet-guard left no verdict"],
    needs: super::needs_nothing,
    // The trouble arises around the checks, not in the facts that they read.
    judge: |_, _| Ok(Vec::new()),
};
