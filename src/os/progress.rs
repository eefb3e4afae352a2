//! What the guard is busy with, for an operator who is kept waiting.

use std::sync::Mutex;

static STAGE: Mutex<(&str, usize)> = Mutex::new(("starting", 0));

/// `done` counts what the stage has got through.
pub fn set(stage: &'static str, done: usize) {
    if let Ok(mut current) = STAGE.lock() {
        *current = (stage, done);
    }
}

pub fn describe() -> String {
    match STAGE.lock().map_or(("working", 0), |current| *current) {
        (stage, 0) => stage.into(),
        (stage, done) => format!("{stage} ({done} so far)"),
    }
}
