//! Finding and reading the settings files.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crate::engine::supervise::supervised;
use crate::os::deadline::Deadline;
use crate::os::files;

/// A later place overrides an earlier one.
const PLACES: [&str; 3] = ["/etc/default/kubelet-guard", "/etc/sysconfig/kubelet-guard", DROP_INS];
const DROP_INS: &str = "/etc/kubelet-guard.d";
const READ_TIMEOUT: Duration = Duration::from_secs(3);

pub struct SettingsFile {
    pub path: PathBuf,
    pub text: io::Result<Vec<u8>>,
}

/// The files that exist, in rising precedence.
pub fn read_all() -> impl Iterator<Item = SettingsFile> {
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let files = PLACES.into_iter().flat_map(read_in_time);
    files.filter(move |file| !file.text.as_ref().is_err_and(is_missing))
}

/// The place may be on a filesystem that hangs.
fn read_in_time(place: &'static str) -> Vec<SettingsFile> {
    let read_place = move || {
        let paths = if place == DROP_INS { drop_ins()? } else { vec![place.into()] };
        let read = |path| SettingsFile { text: files::read_text(&path), path };
        Ok(paths.into_iter().map(read).collect())
    };
    supervised(Deadline::after(READ_TIMEOUT), read_place)
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .unwrap_or_else(|error| vec![SettingsFile { path: place.into(), text: Err(error) }])
}

/// As in systemd, only `*.conf` counts, so an editor's backup or `.dpkg-old` does not.
fn drop_ins() -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(DROP_INS)? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().ends_with(b".conf") && !name.as_encoded_bytes().starts_with(b".")
        {
            paths.push(Path::new(DROP_INS).join(name));
        }
    }
    paths.sort_unstable();
    Ok(paths)
}
