//! The file through which the hook holds the kubelet back.
//!
//! The drop-in ignores the guard's exit status, since a guard that is missing or killed fails too.
//! Its next command fails only if this file says `hold` for this very start.

use std::path::PathBuf;
use std::{env, fs, io};

use crate::clients::systemd::{reply_deadline, systemctl};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::state;

#[derive(Clone)]
pub struct VerdictFile(pub PathBuf);

impl VerdictFile {
    pub fn write(&self, holds: bool) -> io::Result<()> {
        // systemd gives each start an id from release 232.
        let start = env::var("INVOCATION_ID").unwrap_or_default();
        let line = format!("{}{start}\n", if holds { "hold" } else { "start" });
        let directory = self.0.parent().map_or(Ok(()), fs::create_dir_all);
        let written = directory.and_then(|()| state::write_atomically(&self.0, line.as_bytes()));
        if written.is_err() && !holds {
            // An earlier `hold` must not outlive its cause.
            let _ = fs::remove_file(&self.0);
        }
        written
    }

    /// With /run full or read-only, all that is left to hold the kubelet back is to cancel its start.
    pub fn write_or_stop(&self, holds: bool, waiting_unit: Option<&str>) {
        let Err(error) = self.write(holds) else { return };
        log::warn!("cannot write {}: {error}", BytePath::from_path(&self.0));
        if let Some(unit) = waiting_unit.filter(|_| holds) {
            log::error!("stopping {unit} instead; start it again once the fault is mended");
            if let Err(error) =
                systemctl::run(["--no-block", "stop", "--", unit], reply_deadline(Deadline::NEVER))
            {
                log::error!("cannot stop {unit}: {error}");
            }
        }
    }
}
