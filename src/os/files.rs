//! Reading files that may be missing, or may be anything but a small file.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use super::reach;
use crate::model::text;

const MAX_BYTES: u64 = 1 << 20;

/// Reads settings, a unit or an environment file. A named pipe or a device cannot keep it waiting.
pub fn read_small(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    read_at_most(path, MAX_BYTES)
}

pub fn read_at_most(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    reach::confirm(path.as_ref())?;
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is a named pipe, not a file"));
    }
    let mut text = Vec::new();
    if file.take(limit + 1).read_to_end(&mut text)? as u64 > limit {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("it is larger than the limit of {} MiB", limit >> 20),
        ));
    }
    Ok(text)
}

/// Reads a small file that people edit.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut decoded = Vec::new();
    text::decode(&read_small(path)?[..]).read_to_end(&mut decoded)?;
    Ok(decoded)
}

/// Whether the error shows that the file, cgroup or process does not exist. Any other leaves that open.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ESRCH))
}

/// Turns the error for something that does not exist into `None`.
pub fn if_exists<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_gone(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}
