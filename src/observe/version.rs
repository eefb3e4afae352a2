//! Asking a kubelet binary for its version.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::kubelet::Version;
use crate::node::Known;
use crate::path::BytePath;
use crate::{process, state};

const PATIENCE: Duration = Duration::from_secs(15);
const MEMO: &str = "kubelet-version";

/// Loading the kubelet takes longer than all the checks, so the answer is kept until the next boot.
pub fn of(binary: &Path, may_remember: bool, deadline: Deadline) -> Known<Version> {
    let trouble = |cause: &dyn std::fmt::Display| {
        format!("`{} --version` failed: {cause}", BytePath::from_path(binary))
    };
    let file = fs::metadata(binary).map_err(|error| trouble(&error))?;
    let identity = format!(
        "{}:{}:{}:{}.{} ",
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec()
    );
    let memo = fs::read_to_string(Path::new(state::DIRECTORY).join(MEMO)).unwrap_or_default();
    if let Some(version) = memo.strip_prefix(&identity).and_then(|it| it.trim().parse().ok()) {
        return Ok(version);
    }

    let deadline = deadline.share(0.5).at_most(PATIENCE);
    let printed = process::output(Command::new(binary).arg("--version"), deadline)
        .map_err(|error| trouble(&error))?;
    let printed = String::from_utf8_lossy(&printed);
    let version: Option<Version> =
        printed.trim().strip_prefix("Kubernetes ").and_then(|it| it.parse().ok());
    let version = version.ok_or_else(|| trouble(&"it printed no Kubernetes version"))?;
    if may_remember {
        // Without the memo, the next run only takes longer.
        let _ = state::create_directory().and_then(|it| {
            state::write_atomically(&it.join(MEMO), format!("{identity}{version}\n").as_bytes())
        });
    }
    Ok(version)
}
