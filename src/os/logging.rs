//! The log on standard error.

use std::io::{self, Write};
use std::sync::LazyLock;

use log::{Level, LevelFilter};

use super::destination::{Destination, Priority};

/// `log::set_max_level` changes the level, once the settings are known.
pub fn init() {
    // Decided at the first log line, when the arguments have been parsed.
    static STDERR: LazyLock<Destination> = LazyLock::new(|| Destination::of(&io::stderr()));
    env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), LevelFilter::Debug)
        .format(|out, record| {
            let line = STDERR.line(priority(record.level()), "kubelet-guard: ", record.args());
            out.write_all(line.as_bytes())
        })
        .init();
    log::set_max_level(LevelFilter::Info);
}

fn priority(level: Level) -> Priority {
    match level {
        Level::Error => Priority::Error,
        Level::Warn => Priority::Warning,
        // These tell of changes to the node.
        Level::Info => Priority::Notice,
        Level::Debug | Level::Trace => Priority::Debug,
    }
}
