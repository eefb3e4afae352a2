//! The few files that the guard writes for itself.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{files, reach, trust};
use crate::facts::Unfinished;
use crate::model::kubelet::Version;

const DIRECTORY: &str = "/run/kubelet-guard";

const VERSION_MEMO: &str = "/run/kubelet-guard/kubelet-version";

/// The cached version. `kubelet --version` takes longer than all the checks.
#[derive(Clone)]
pub struct VersionMemo {
    /// Identifies the binary, so that a new one is asked again.
    pub binary: String,
    pub version: Version,
}

impl VersionMemo {
    pub fn load() -> Option<Self> {
        let line = String::from_utf8(read_own(VERSION_MEMO).ok()?).ok()?;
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
pub struct Note<T> {
    path: &'static str,
    mode: u32,
    contents: PhantomData<T>,
}

pub const UNFINISHED: Note<Unfinished> = Note::new("/run/kubelet-guard/unfinished.json");
/// Tells the hook to search containers: a stack was seen there that the host does not have.
pub const STACK_IN_A_CONTAINER: Note<bool> = Note::new("/run/kubelet-guard/stack-in-a-container");

impl<T> Note<T> {
    const fn new(path: &'static str) -> Self {
        Self { path, mode: 0o644, contents: PhantomData }
    }

    /// A note that only root may read.
    pub const fn secret(path: &'static str) -> Self {
        Self { path, mode: 0o600, contents: PhantomData }
    }
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> Note<T> {
    /// A note only adds to what is repaired, so one that cannot be read counts as empty.
    pub fn load(&self) -> T {
        let text = read_own(self.path).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub fn store(&self, contents: &T) -> io::Result<()> {
        if *contents == T::default() {
            return files::if_exists(fs::remove_file(self.path)).map(drop);
        }
        create_directory()?;
        let text = serde_json::to_vec(contents)?;
        replace(Path::new(self.path), |draft| create_file(draft, self.mode)?.write_all(&text))
    }
}

/// The guard's directory under /run.
pub fn create_directory() -> io::Result<&'static Path> {
    own_directory(Path::new(DIRECTORY)).map(|()| Path::new(DIRECTORY))
}

/// Creates the directory if it is missing, and fails unless root alone can change it.
pub fn own_directory(path: &Path) -> io::Result<()> {
    create_directory_at(path).and_then(|()| confirm_is_roots(path))
}

/// What is created gets the mode 755, whatever the caller's umask.
pub fn create_directory_at(path: &Path) -> io::Result<()> {
    reach::confirm(path)?;
    let missing = path.ancestors().take_while(|path| *path != Path::new("") && !path.exists());
    for directory in missing.collect::<Vec<_>>().into_iter().rev() {
        match DirBuilder::new().mode(0o755).create(directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created
                .and_then(|()| fs::set_permissions(directory, Permissions::from_mode(0o755)))?,
        }
    }
    Ok(())
}

pub fn confirm_is_roots(path: &Path) -> io::Result<()> {
    match trust::is_roots_alone(&fs::metadata(path)?) {
        true => Ok(()),
        false => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("others than root can change {}", path.display()),
        )),
    }
}

fn read_own(file: &str) -> io::Result<Vec<u8>> {
    confirm_is_roots(Path::new(file))?;
    confirm_is_roots(Path::new(DIRECTORY))?;
    files::read_small(file)
}

/// A new file with this mode, whatever the caller's umask.
pub fn create_file(path: &Path, mode: u32) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
}

/// A reader sees the old contents or the new, never a part.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace(path, |draft| create_file(draft, 0o644)?.write_all(contents))
}

/// Has `create` make a file beside `path`, and moves that onto `path`.
pub fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    reach::confirm(path)?;
    let mut draft = path.as_os_str().to_owned();
    // Process ids repeat across containers that share /run.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    draft.push(format!(".{}.{}.tmp", std::process::id(), now.as_nanos()));
    let outcome = create(Path::new(&draft)).and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&draft);
    }
    outcome
}
