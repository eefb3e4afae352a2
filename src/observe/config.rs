//! Reading the files that the kubelet's flags name.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::model::kubelet::config;
use crate::model::kubelet::flags::Flags;
use crate::model::kubelet::layers::{Inputs, Layer};
use crate::model::path::BytePath;
use crate::os::{files, reach};

const MAX_FILE_BYTES: u64 = 4 << 20;

type Parser = fn(&[u8]) -> Result<serde_json::Value>;

pub fn flags(arguments: &[OsString]) -> Result<Flags> {
    Flags::parse(arguments).map_err(|cause| anyhow!("the kubelet's flag {cause}"))
}

pub fn inputs(arguments: &[OsString], working_directory: &Path) -> Result<Inputs> {
    let flags = flags(arguments)?;
    let is_assigned = |directory: &PathBuf| {
        let file = working_directory.join(directory).join("store/meta/assigned");
        let assigned = files::if_exists(reach::metadata(&file)).with_context(|| cannot_read(&file));
        assigned.map(|found| found.is_some_and(|stat| stat.len() > 0))
    };
    if flags.dynamic_config_dir.as_ref().map_or(Ok(false), is_assigned)? {
        bail!("the kubelet takes its configuration from a ConfigMap, through --dynamic-config-dir");
    }
    let main = flags.config.iter().map(|path| layer(&working_directory.join(path), config::parse));
    let mut layers: Vec<_> = main.collect::<Result<_, _>>()?;
    if let Some(directory) = &flags.config_dir {
        layers.extend(drop_ins(&working_directory.join(directory))?);
    }
    Ok(Inputs { layers, flags, ..Inputs::default() })
}

pub fn drop_ins(directory: &Path) -> Result<Vec<Layer>> {
    drop_in_files(directory)?.iter().map(|file| layer(file, config::parse_drop_in)).collect()
}

pub fn drop_in_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    find_drop_ins(directory, &mut files).with_context(|| cannot_read(directory))?;
    Ok(files)
}

pub fn layer(file: &Path, parse: Parser) -> Result<Layer> {
    log::debug!("reading the kubelet's configuration {}", BytePath::from_path(file));
    // It may be a pipe, from a shell's process substitution.
    let mut text = Vec::new();
    let read = reach::confirm(file)
        .and_then(|()| File::open(file))
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text));
    if read.with_context(|| cannot_read(file))? as u64 > MAX_FILE_BYTES {
        bail!("{}: it is larger than 4 MiB", cannot_read(file));
    }
    Ok(Layer::fresh(BytePath::from_path(file), parse(&text).with_context(|| cannot_read(file))?))
}

/// `.conf` files in the order of Go's `filepath.WalkDir`, which enters no link, not even the first.
fn find_drop_ins(path: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    reach::confirm(path)?;
    if !fs::symlink_metadata(path)?.is_dir() {
        found.extend(path.as_os_str().as_bytes().ends_with(b".conf").then(|| path.into()));
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    entries.iter().try_for_each(|entry| find_drop_ins(&entry.path(), found))
}

pub fn exists(path: &Path) -> Result<bool> {
    Ok(files::if_exists(reach::metadata(path)).with_context(|| cannot_read(path))?.is_some())
}

pub fn cannot_read(file: &Path) -> String {
    format!("cannot read the kubelet's configuration {}", BytePath::from_path(file))
}
