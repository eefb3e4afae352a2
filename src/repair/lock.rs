//! One repair at a time: safety rule 9.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};

use crate::os::deadline::Deadline;
use crate::os::{lock, progress, state};

/// A file that only root can open, and that exists even when /run is full or read-only.
/// Every repair locks it as well, since another may be unable to open the guard's own lock.
const KERNEL_FILE: &str = "/proc/sys/kernel/cad_pid";

pub struct Lock {
    _files: Vec<OwnedFd>,
}

impl Lock {
    pub fn acquire(deadline: Deadline) -> Result<Self> {
        let own = state::create_directory().and_then(|run| lock::open(&run.join("lock")));
        let files = match (own, File::open(KERNEL_FILE).map(OwnedFd::from)) {
            (Err(error), Err(_)) => {
                return Err(error).context("cannot open the lock, which takes root");
            }
            (own, kernels) => own.into_iter().chain(kernels).collect::<Vec<_>>(),
        };
        progress::set("waiting for another repair", 0);
        for file in &files {
            match lock::acquire(file, deadline) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    let holder = lock::holder(file).map(|pid| format!(" as process {pid}"));
                    bail!("another repair is still running{}", holder.unwrap_or_default())
                }
                locked => locked?,
            }
        }
        Ok(Self { _files: files })
    }
}
