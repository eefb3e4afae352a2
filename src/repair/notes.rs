//! What one run leaves for the next. A note that cannot be written is no reason to stop.

use crate::os::state::{self, VersionMemo};
use crate::plan::{Action, Finding, Step};

/// Without this, a run that is killed may leave a few layers.
pub(super) fn before_collapsing(actions: &[&mut Action]) {
    let noted = state::unfinished_stacks();
    let mut paths = noted.clone();
    for action in actions.iter().filter(|action| action.is_planned()) {
        if let Step::Unmount { path, is_spare_layer: true, .. } = &action.step
            && paths.last() != Some(path)
            && !noted.contains(path)
        {
            paths.push(path.clone());
        }
    }
    if paths != noted {
        let _ = state::note_unfinished_stacks(&paths);
    }
}

/// Keeps the paths at which `findings`, those of the last look, still have work.
pub fn forget_finished_stacks(findings: &[Finding]) {
    let actions = || findings.iter().flat_map(|finding| &finding.actions);
    let noted = state::unfinished_stacks();
    let mut paths = noted.clone();
    paths.retain(|path| actions().any(|action| action.step.path().as_ref() == Some(path)));
    if paths != noted {
        let _ = state::note_unfinished_stacks(&paths);
    }
}

pub fn keep_version(memo: Option<VersionMemo>) {
    let _ = memo.map(|memo| memo.store());
}
