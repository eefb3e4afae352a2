//! Logging what is about to change: safety rule 3.

use std::collections::BTreeMap;

use log::Level;

use crate::plan::{Action, Step, Unmount};

/// A log can block, so the executor confirms each step after this.
pub fn announce(actions: &[&mut Action]) {
    let planned: Vec<&Action> =
        actions.iter().map(|action| &**action).filter(|action| action.is_planned()).collect();
    for group in planned.chunk_by(|one, next| one.belongs_with(next)) {
        match (Action::describe_layers(group), &group[0].step) {
            (Some(layers), _) => log::info!("unmounting {layers}; its files and volumes stay"),
            (None, Step::Unmount(unmount)) => log::info!("unmounting {unmount}"),
            (None, step) => log::info!("about to {step}"),
        }
        for action in group.iter().filter(|_| log::log_enabled!(Level::Debug)) {
            if let Step::Unmount(unmount) = &action.step {
                log_ids(unmount);
            }
        }
    }
}

/// The layers of a stack share a line, which keeps them within the journal's rate limit.
fn log_ids(unmount: &Unmount) {
    const IDS_PER_LINE: usize = 500;
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    for mount in &unmount.mounts {
        ids.entry((&mount.point, &mount.root)).or_default().push(mount.id.to_string());
    }
    for ((point, root), ids) in ids {
        for ids in ids.chunks(IDS_PER_LINE) {
            log::debug!("unmounting id={} root={root} path={point}", ids.join(","));
        }
    }
}
