//! Finding and reading the settings files.

use std::io;
use std::path::{Path, PathBuf};

use crate::os::{files, reach};

/// A later place overrides an earlier one.
const PLACES: [&str; 3] = ["/etc/default/kubelet-guard", "/etc/sysconfig/kubelet-guard", DROP_INS];
const DROP_INS: &str = "/etc/kubelet-guard.d";

pub struct SettingsFile {
    pub path: PathBuf,
    pub text: io::Result<Vec<u8>>,
}

/// The files that exist, in rising precedence.
pub fn read_all() -> impl Iterator<Item = SettingsFile> {
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let files = PLACES.into_iter().flat_map(read_place);
    files.filter(move |file| !file.text.as_ref().is_err_and(is_missing))
}

fn read_place(place: &'static str) -> Vec<SettingsFile> {
    let read = |path| SettingsFile { text: files::read_text(&path), path };
    match if place == DROP_INS { drop_ins() } else { Ok(vec![place.into()]) } {
        Ok(paths) => paths.into_iter().map(read).collect(),
        Err(error) => vec![SettingsFile { path: place.into(), text: Err(error) }],
    }
}

/// As in systemd, only `*.conf` counts, so an editor's backup or `.dpkg-old` does not.
fn drop_ins() -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in reach::read_dir(DROP_INS.as_ref())? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().ends_with(b".conf") && !name.as_encoded_bytes().starts_with(b".")
        {
            paths.push(Path::new(DROP_INS).join(name));
        }
    }
    paths.sort_unstable();
    Ok(paths)
}
