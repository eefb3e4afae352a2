//! Asking a kubelet binary for its version.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::model::kubelet::Version;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::process;
use crate::os::state::VersionMemo;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Also returns a memo, if the binary had to be run.
pub fn of(binary: &Path, deadline: Deadline) -> Result<(Version, Option<VersionMemo>), String> {
    let trouble = |cause: &dyn std::fmt::Display| {
        format!("`{} --version` failed: {cause}", BytePath::from_path(binary))
    };
    let file = fs::metadata(binary).map_err(|error| trouble(&error))?;
    let identity = format!(
        "{}:{}:{}:{}.{}",
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec()
    );
    if let Some(memo) = VersionMemo::load().filter(|it| it.binary == identity) {
        log::debug!("the kubelet's version is {}, as an earlier run noted", memo.version);
        return Ok((memo.version, None));
    }

    let deadline = deadline.share(0.5).at_most(TIMEOUT);
    let printed = process::output(Command::new(binary).arg("--version"), deadline)
        .map_err(|error| trouble(&error))?;
    let printed = String::from_utf8_lossy(&printed);
    let version = printed.trim().strip_prefix("Kubernetes ").and_then(|it| it.parse().ok());
    let version = version.ok_or_else(|| trouble(&"it printed no Kubernetes version"))?;
    log::debug!("the kubelet says that its version is {version}");
    Ok((version, Some(VersionMemo { binary: identity, version })))
}
