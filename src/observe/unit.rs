//! The command line that a systemd unit gives the kubelet.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};

use super::command::CommandLine;
use super::kernel;
use crate::clients::systemd::manager::{self, Loaded};
use crate::model::path::{BytePath, components};
use crate::model::systemd::env_file;
use crate::model::systemd::syntax::Environment;
use crate::model::systemd::unit::Service;
use crate::os::deadline::Deadline;
use crate::os::{files, link};

pub const DEFAULT_UNIT: &str = "kubelet.service";

/// Highest precedence first.
const UNIT_DIRECTORIES: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// The named unit, else the one whose ExecStartPre= this is, else kubelet.service.
pub fn load(named: Option<&str>, deadline: Deadline) -> Option<Loaded> {
    let own = || manager::load(&service_of("self")?, deadline).filter(Loaded::waits_for_the_guard);
    named.is_none().then(own).flatten().or_else(|| manager::load(&full_name(named), deadline))
}

pub fn is_installed(unit: &str) -> bool {
    UNIT_DIRECTORIES.iter().any(|directory| Path::new(directory).join(unit).is_file())
}

pub fn is_enabled(unit: &str) -> bool {
    Path::new("/etc/systemd/system/multi-user.target.wants").join(unit).is_symlink()
}

pub fn command_line(unit: &str, loaded: Option<&Loaded>) -> Result<CommandLine> {
    let origin =
        format!("{}{}", BytePath::new(unit), if loaded.is_some() { "" } else { " on disk" });
    let loaded = match loaded {
        Some(loaded) => loaded,
        None => &from_disk(unit)?,
    };
    let (service, environment) = (&loaded.service, environment(loaded)?);

    let words = service
        .command(&environment)
        .with_context(|| format!("no kubelet was found: there is no unit {unit}"))?;
    let command = CommandLine {
        working_directory: Path::new("/").join(path(&service.working_directory)),
        gets_link: link::is_taken_by(service)
            || environment
                .get(&b"PATH"[..])
                .is_some_and(|path| link::leads(OsStr::from_bytes(path))),
        environment_files: service
            .environment_files
            .iter()
            .map(|file| path(file))
            .filter(|file| !file.starts_with("/run/kubelet-guard"))
            .collect(),
        preparations: preparations(loaded),
        unit: Some(unit.into()),
        environment,
        origin,
        ..CommandLine::default()
    };
    Ok(command.running(&words.into_iter().map(OsString::from_vec).collect::<Vec<_>>()))
}

pub fn full_name(named: Option<&str>) -> String {
    let unit = named.unwrap_or(DEFAULT_UNIT);
    format!("{}.service", unit.strip_suffix(".service").unwrap_or(unit))
}

/// The guard's drop-in sorts last, so the hook finds the other commands done.
fn preparations(loaded: &Loaded) -> Vec<String> {
    let commands = loaded.service.exec_start_pre.iter().filter(|_| !loaded.waits_for_the_guard());
    let lines = commands.map(|words| String::from_utf8_lossy(&words.join(&b' ')).into_owned());
    lines.filter(|line| !line.contains("kubelet-guard")).collect()
}

fn environment(loaded: &Loaded) -> Result<Environment> {
    let mut environment = Environment::new();
    // systemd has just made it for the guard, as it will for the kubelet.
    if loaded.control_pid == u64::from(std::process::id()) {
        environment.extend(env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())));
        return Ok(environment);
    }
    environment.extend(loaded.inherited.clone());
    environment.extend(loaded.service.environment.clone());
    for pattern in &loaded.service.environment_files {
        for file in matches(pattern)? {
            let lines = env_file::parse(&read(&file)?, loaded.release);
            environment.extend(lines.into_iter().filter_map(|line| Some((line.name, line.value?))));
        }
    }
    for (name, value) in &mut environment {
        if loaded.unset.contains(name) || loaded.unset.contains(&[name, &b"="[..], value].concat())
        {
            value.clear();
        }
    }
    Ok(environment)
}

pub fn service_of(process: &str) -> Option<String> {
    kernel::cgroups_of(process).ok()?.iter().find_map(|(_, cgroup)| {
        let service = components(cgroup).filter(|name| name.ends_with(b".service")).last()?;
        String::from_utf8(service.to_vec()).ok()
    })
}

/// Where systemd cannot be asked.
fn from_disk(unit: &str) -> Result<Loaded> {
    let mut service = Service::default();
    let files = files_on_disk(unit).with_context(|| format!("cannot list the files of {unit}"))?;
    for file in files {
        service.apply(unit, &read(&file)?);
    }
    Ok(Loaded { service, ..Loaded::default() })
}

/// The unit, then its drop-ins by name.
fn files_on_disk(unit: &str) -> io::Result<Vec<PathBuf>> {
    let (mut fragment, mut drop_ins) = (None, BTreeMap::new());
    for directory in UNIT_DIRECTORIES.iter().rev().map(Path::new) {
        let entries = files::if_exists(fs::read_dir(directory.join(format!("{unit}.d"))))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            if entry.file_name().as_bytes().ends_with(b".conf") {
                drop_ins.insert(entry.file_name(), entry.path());
            }
        }
        if files::if_exists(fs::metadata(directory.join(unit)))?.is_some() {
            fragment = Some(directory.join(unit));
        }
    }
    Ok(fragment
        .map(|path| [path].into_iter().chain(drop_ins.into_values()).collect())
        .unwrap_or_default())
}

fn matches(pattern: &[u8]) -> Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let wildcard =
        str::from_utf8(pattern).ok().filter(|wildcard| wildcard.contains(['*', '?', '[']));
    match wildcard.and_then(|wildcard| glob::glob_with(wildcard, options).ok()) {
        Some(files) => {
            files.map(|file| file.with_context(|| cannot_read(&path(pattern)))).collect()
        }
        None => Ok(vec![path(pattern)]),
    }
}

/// A missing file is empty, as an optional one is to systemd.
fn read(file: &Path) -> Result<Vec<u8>> {
    log::debug!("reading {} of the kubelet's unit", BytePath::from_path(file));
    let text = files::if_exists(files::read_small(file)).with_context(|| cannot_read(file))?;
    Ok(text.unwrap_or_default())
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {} of the kubelet's unit", BytePath::from_path(file))
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
