//! What the command line can ask for: from its arguments to an exit status.

pub mod arguments;
pub mod create;
pub mod explain;
pub mod guard;
pub mod history;
pub mod host;
mod invocation;
mod output;
mod saved;
pub mod scope;
pub mod settings;
pub mod watch;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

pub const USAGE_OR_INPUT: u8 = 2;

pub fn refuse(error: &anyhow::Error) -> ExitCode {
    log::error!("{error:#}");
    ExitCode::from(USAGE_OR_INPUT)
}

/// Writes to standard output. A reader that has seen enough is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            log::error!("cannot write the output: {error}");
            ExitCode::from(USAGE_OR_INPUT)
        }
        _ => ExitCode::SUCCESS,
    }
}
