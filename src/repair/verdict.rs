//! The file in which a verdict of harm outlives the guard.
//!
//! The hook holds the kubelet back by waiting. If it is killed meanwhile, the drop-in's next command
//! finds `hold` for the same start in the file, and waits in its place.

use std::path::PathBuf;
use std::{env, fs, io};

use crate::os::state;

#[derive(Clone)]
pub struct VerdictFile(pub PathBuf);

impl VerdictFile {
    pub fn write(&self, holds: bool) -> io::Result<()> {
        // systemd gives each start an id from release 232.
        let start = env::var("INVOCATION_ID").unwrap_or_default();
        let line = format!("{}{start}\n", if holds { "hold" } else { "start" });
        let directory = self.0.parent().map_or(Ok(()), state::create_directory_at);
        let written = directory.and_then(|()| state::write_atomically(&self.0, line.as_bytes()));
        if written.is_err() && !holds {
            // An earlier `hold` must not outlive its cause. The caller reports the first error.
            let _ = fs::remove_file(&self.0);
        }
        written
    }
}
