//! The `systemd-run` link, as units and PATH show it.

use std::env;
use std::ffi::OsStr;

use crate::model::systemd::unit::Service;
use crate::os::{process, reach};

pub const NAME: &str = "systemd-run";

/// The drop-in names this file in EnvironmentFile=.
pub const ENVIRONMENT_FILE: &str = "/run/kubelet-guard/kubelet.env";

/// Whether the service reads that file.
pub fn is_taken_by(service: &Service) -> bool {
    service.environment_files.iter().any(|file| file.path == ENVIRONMENT_FILE.as_bytes())
}

/// Whether the first systemd-run on `search_path` is the link.
pub fn leads(search_path: &OsStr) -> bool {
    let mut candidates = env::split_paths(search_path).map(|directory| directory.join(NAME));
    candidates
        .find(|file| reach::exists(file).unwrap_or(false))
        .is_some_and(|file| process::is_the_guard(&file))
}
