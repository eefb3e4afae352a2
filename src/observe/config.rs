//! Reading the files that the kubelet's flags name.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::kubelet::flags::Flags;
use crate::kubelet::{Settings, config};
use crate::node::Known;
use crate::path::BytePath;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn settings(arguments: &[OsString], working_directory: &Path) -> Known<Settings> {
    let flags = Flags::parse(arguments).map_err(|cause| format!("the kubelet's flag {cause}"))?;
    let mut files: Vec<_> = flags.config.iter().map(|file| working_directory.join(file)).collect();
    if let Some(directory) = &flags.config_dir {
        let directory = working_directory.join(directory);
        find_drop_ins(&directory, &mut files).map_err(|error| trouble(&directory, error))?;
    }
    let document = |file: &PathBuf| {
        let mut text = Vec::new();
        let read =
            File::open(file).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut text));
        match read.map_err(|error| trouble(file, error))? as u64 {
            0..=MAX_FILE_BYTES => config::parse(&text).map_err(|cause| trouble(file, cause)),
            _ => Err(trouble(file, "it is larger than 4 MiB")),
        }
    };
    let documents = files.iter().map(document).collect::<Result<_, _>>()?;
    Settings::resolve(documents, flags)
        .map_err(|cause| format!("the kubelet's settings are invalid: {cause}"))
}

/// `.conf` files in the order of Go's `filepath.WalkDir`, which enters no linked directory.
fn find_drop_ins(directory: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(directory)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            find_drop_ins(&entry.path(), found)?;
        } else if entry.file_name().as_bytes().ends_with(b".conf") {
            found.push(entry.path());
        }
    }
    Ok(())
}

fn trouble(file: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot read the kubelet's configuration {}: {cause}", BytePath::from_path(file))
}
