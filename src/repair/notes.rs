//! What one run leaves for the next.

use crate::node::Node;
use crate::plan::{Action, Step};
use crate::state::{self, VersionMemo};

pub(super) fn before_collapsing(actions: &[&mut Action], node: &Node) {
    let layers = actions.iter().filter_map(|action| match &action.step {
        Step::Unmount { path, is_spare_layer: true, .. } if action.is_planned() => {
            Some(path.clone())
        }
        _ => None,
    });
    let mut paths: Vec<_> = layers.collect();
    paths.dedup();
    if !paths.is_empty() {
        paths.extend(node.live.iter().flat_map(|live| live.unfinished_stacks.clone()));
        // Without the note a run that is killed may leave a few layers, which is no reason to stop.
        let _ = state::note_unfinished_stacks(&paths);
    }
}

pub fn leave(memo: Option<VersionMemo>, has_no_stack: bool) {
    if let Some(memo) = memo {
        // Without it, the next run only takes longer.
        let _ = memo.store();
    }
    if has_no_stack {
        state::forget_unfinished_stacks();
    }
}
