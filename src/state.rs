//! The few files that the guard writes for itself.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub const DIRECTORY: &str = "/run/kubelet-guard";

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
    draft.push(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let outcome = create(Path::new(&draft)).and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        let _ = fs::remove_file(&draft);
    }
    outcome
}
