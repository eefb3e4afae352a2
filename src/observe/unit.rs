//! The command line that a systemd unit gives the kubelet.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result};

use super::command::CommandLine;
use super::{kernel, unit_files};
use crate::clients::systemd::manager::{self, Loaded};
use crate::model::path::{BytePath, components};
use crate::model::systemd::env_file;
use crate::model::systemd::syntax::Environment;
use crate::os::deadline::Deadline;
use crate::os::{files, link, reach};

pub const DEFAULT_UNIT: &str = "kubelet.service";

/// The named unit, else the one whose ExecStartPre= this is, else kubelet.service.
pub fn load(named: Option<&str>, deadline: Deadline) -> Option<Loaded> {
    let own = || manager::load(&service_of("self")?, deadline).filter(Loaded::waits_for_the_guard);
    named.is_none().then(own).flatten().or_else(|| manager::load(&full_name(named), deadline))
}

pub fn is_installed(unit: &str) -> bool {
    unit_files::DIRECTORIES.iter().any(|directory| reach::is_file(&Path::new(directory).join(unit)))
}

pub fn is_enabled(unit: &str) -> bool {
    Path::new("/etc/systemd/system/multi-user.target.wants").join(unit).is_symlink()
}

pub fn command_line(unit: &str, loaded: Option<&Loaded>) -> Result<CommandLine> {
    // systemd keeps nothing of the file that a mask hides.
    let has_command = |loaded: &&Loaded| !loaded.service.exec_start.is_empty();
    let loaded = match loaded.filter(has_command) {
        Some(loaded) => loaded,
        None => &unit_files::load(unit)?,
    };
    let origin =
        format!("{}{}", BytePath::new(unit), if loaded.is_from_disk { " on disk" } else { "" });
    let (service, environment) = (&loaded.service, environment(loaded)?);

    let words = service
        .command(&environment)
        .with_context(|| format!("no kubelet was found: there is no unit {unit}"))?;
    let command = CommandLine {
        working_directory: Path::new("/").join(path(&service.working_directory.path)),
        gets_link: link::is_taken_by(service)
            || environment
                .get(&b"PATH"[..])
                .is_some_and(|path| link::leads(OsStr::from_bytes(path))),
        environment_files: service
            .environment_files
            .iter()
            .map(|file| path(&file.path))
            .filter(|file| !file.starts_with("/run/kubelet-guard"))
            .collect(),
        start: Some(Arc::new(loaded.clone())),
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

fn environment(loaded: &Loaded) -> Result<Environment> {
    let mut environment = Environment::new();
    // systemd has just made it for the guard, as it will for the kubelet.
    if loaded.control_pid == u64::from(std::process::id()) {
        environment.extend(env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())));
        return Ok(environment);
    }
    environment.extend(loaded.inherited.clone());
    environment.extend(loaded.service.own_variables(&loaded.unit.name));
    environment.extend(loaded.service.environment.clone());
    for pattern in &loaded.service.environment_files {
        for file in matches(&pattern.path)? {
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

/// The files that an EnvironmentFile= names. One without a wildcard need not exist.
pub fn matches(pattern: &[u8]) -> Result<Vec<PathBuf>> {
    let pattern = path(pattern);
    if !pattern.iter().any(|name| wildcard(name).is_some()) {
        return Ok(vec![pattern]);
    }
    expand(&pattern).with_context(|| cannot_read(&pattern))
}

/// The glob crate's own walk could enter a mount that hangs.
fn expand(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut found = vec![PathBuf::new()];
    for name in pattern {
        let wildcard = wildcard(name);
        for directory in std::mem::take(&mut found) {
            let Some(wildcard) = &wildcard else {
                let file = directory.join(name);
                found.extend(files::if_exists(reach::metadata(&file))?.map(|_| file));
                continue;
            };
            for entry in files::if_exists(reach::read_dir(&directory))?.into_iter().flatten() {
                let name = entry?.file_name();
                let is_matched = wildcard.matches_with(&name.to_string_lossy(), options);
                found.extend(is_matched.then(|| directory.join(name)));
            }
        }
    }
    found.sort();
    Ok(found)
}

fn wildcard(name: &OsStr) -> Option<glob::Pattern> {
    glob::Pattern::new(name.to_str().filter(|name| name.contains(['*', '?', '[']))?).ok()
}

/// A missing file is empty, as an optional one is to systemd.
pub fn read(file: &Path) -> Result<Vec<u8>> {
    log::debug!("reading {} of the kubelet's unit", BytePath::from_path(file));
    let text = files::if_exists(files::read_small(file)).with_context(|| cannot_read(file))?;
    Ok(text.unwrap_or_default())
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {} of the kubelet's unit", BytePath::from_path(file))
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
