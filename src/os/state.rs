//! The few files that the guard writes for itself.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::facts::Unfinished;
use crate::model::kubelet::Version;
use crate::model::path::BytePath;

const DIRECTORY: &str = "/run/kubelet-guard";

const VERSION_MEMO: &str = "/run/kubelet-guard/kubelet-version";

/// Loading the kubelet takes longer than all the checks, so its answer is kept until the next boot.
#[derive(Clone)]
pub struct VersionMemo {
    /// What tells the file from any that replaces it.
    pub binary: String,
    pub version: Version,
}

impl VersionMemo {
    pub fn load() -> Option<Self> {
        let line = String::from_utf8(files::read_small(VERSION_MEMO).ok()?).ok()?;
        let (binary, version) = line.trim_end().split_once(' ')?;
        Some(Self { binary: binary.into(), version: version.parse().ok()? })
    }

    pub fn store(&self) -> io::Result<()> {
        create_directory()?;
        let line = format!("{} {}\n", self.binary, self.version);
        write_atomically(Path::new(VERSION_MEMO), line.as_bytes())
    }
}

/// A JSON file that one run leaves for the next. It is absent while there is nothing to say.
pub struct Note<T>(&'static str, PhantomData<T>);

pub const UNFINISHED: Note<Unfinished> = Note("/run/kubelet-guard/unfinished.json", PhantomData);
/// Written by release 0.1.0.
pub const UNFINISHED_STACKS: Note<Vec<BytePath>> =
    Note("/run/kubelet-guard/unfinished-stacks", PhantomData);

impl<T: Default + PartialEq + Serialize + DeserializeOwned> Note<T> {
    /// A note only adds to what is repaired, so one that cannot be read counts as empty.
    pub fn load(&self) -> T {
        let text = files::read_small(self.0).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub fn store(&self, contents: &T) -> io::Result<()> {
        if *contents == T::default() {
            return files::if_exists(fs::remove_file(self.0)).map(drop);
        }
        create_directory()?;
        write_atomically(Path::new(self.0), &serde_json::to_vec(contents)?)
    }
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
