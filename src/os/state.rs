//! The few files that the guard writes for itself.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use crate::model::kubelet::Version;
use crate::model::path::BytePath;

const DIRECTORY: &str = "/run/kubelet-guard";

const UNFINISHED_STACKS: &str = "/run/kubelet-guard/unfinished-stacks";
const VERSION_MEMO: &str = "/run/kubelet-guard/kubelet-version";

/// Loading the kubelet takes longer than all the checks, so its answer is kept until the next boot.
pub struct VersionMemo {
    /// What tells the file from any that replaces it.
    pub binary: String,
    pub version: Version,
}

impl VersionMemo {
    pub fn load() -> Option<Self> {
        let line = fs::read_to_string(VERSION_MEMO).ok()?;
        let (binary, version) = line.trim_end().split_once(' ')?;
        Some(Self { binary: binary.into(), version: version.parse().ok()? })
    }

    pub fn store(&self) -> io::Result<()> {
        create_directory()?;
        let line = format!("{} {}\n", self.binary, self.version);
        write_atomically(Path::new(VERSION_MEMO), line.as_bytes())
    }
}

/// A stack that is half collapsed may be too shallow to be found again, so its path is noted first.
pub fn note_unfinished_stacks(paths: &[BytePath]) -> io::Result<()> {
    if paths.is_empty() {
        return fs::remove_file(UNFINISHED_STACKS);
    }
    create_directory()?;
    write_atomically(Path::new(UNFINISHED_STACKS), &serde_json::to_vec(paths)?)
}

pub fn unfinished_stacks() -> Vec<BytePath> {
    fs::read(UNFINISHED_STACKS)
        .ok()
        .and_then(|text| serde_json::from_slice(&text).ok())
        .unwrap_or_default()
}

pub fn create_directory() -> io::Result<&'static Path> {
    DirBuilder::new().recursive(true).mode(0o755).create(DIRECTORY)?;
    Ok(Path::new(DIRECTORY))
}

/// A reader sees the old contents or the new, never a part.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, |draft| {
        File::options().write(true).create_new(true).mode(0o644).open(draft)?.write_all(contents)
    })
}

/// Has `create` make a file beside `path`, and moves that onto `path`.
pub fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    // Process ids repeat across containers that share /run.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    draft.push(format!(".{}.{}.tmp", std::process::id(), now.as_nanos()));
    let outcome = create(Path::new(&draft)).and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        let _ = fs::remove_file(&draft);
    }
    outcome
}
