//! The command line that a systemd unit gives the kubelet.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::command::CommandLine;
use super::kernel;
use crate::deadline::Deadline;
use crate::node::Known;
use crate::path::{BytePath, components};
use crate::systemd::systemctl::{self, Properties};
use crate::systemd::unit::Service;
use crate::systemd::words::Environment;
use crate::systemd::{env_file, link};

const DEFAULT_UNIT: &str = "kubelet.service";
const PROPERTIES: &str =
    "FragmentPath,DropInPaths,NeedDaemonReload,ControlPID,ExecStart,Environment,EnvironmentFiles";

/// Highest precedence first.
const UNIT_DIRECTORIES: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub fn command_line(named: Option<&str>, deadline: Deadline) -> Known<CommandLine> {
    let (unit, loaded) = choose(named, deadline);
    let files = loaded.as_ref().map_or_else(|| files_on_disk(&unit), loaded_files);
    let mut service = Service::default();
    for file in &files {
        service.apply(&unit, &read(file)?);
    }
    let mut environment = Environment::new();
    if let Some(loaded) = &loaded {
        service.reconcile(loaded);
        if is_running_the_guard(loaded) {
            // Only here do the manager's own variables show.
            environment
                .extend(env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())));
        }
    }
    environment.extend(service.environment.clone());
    for file in service.environment_files.iter().flat_map(|pattern| matches(pattern)) {
        let lines = env_file::parse(&read(&file)?);
        environment.extend(lines.into_iter().filter_map(|line| Some((line.name, line.value?))));
    }

    let words = service
        .command(&environment)
        .ok_or_else(|| format!("no kubelet was found: there is no unit {unit}"))?;
    let mut command =
        CommandLine::new(&words.into_iter().map(OsString::from_vec).collect::<Vec<_>>());
    command.working_directory =
        Path::new("/").join(path(&service.working_directory.unwrap_or_default()));
    command.gets_link |=
        service.environment_files.iter().any(|it| it == link::ENVIRONMENT_FILE.as_bytes())
            || environment.get(&b"PATH"[..]).is_some_and(|it| link::leads(OsStr::from_bytes(it)));
    Ok(command)
}

/// The named unit, else the one whose ExecStartPre= this is, else kubelet.service.
fn choose(named: Option<&str>, deadline: Deadline) -> (String, Option<Properties>) {
    let load = |unit: String| {
        let answer =
            systemctl::is_booted().then(|| Properties::of(&unit, PROPERTIES, deadline).ok());
        let loaded = answer.flatten().filter(|it| it.all("FragmentPath").next().is_some());
        (unit, loaded)
    };
    match named {
        Some(unit) if unit.ends_with(".service") => load(unit.to_owned()),
        Some(unit) => load(format!("{unit}.service")),
        None => own_service()
            .map(load)
            .filter(|(_, loaded)| loaded.as_ref().is_some_and(is_running_the_guard))
            .unwrap_or_else(|| load(DEFAULT_UNIT.into())),
    }
}

fn own_service() -> Option<String> {
    kernel::cgroups_of("self").iter().find_map(|(_, cgroup)| {
        let service = components(cgroup).rfind(|name| name.ends_with(b".service"))?;
        String::from_utf8(service.to_vec()).ok()
    })
}

/// A shell in ssh.service is in a unit too, but not its control process.
fn is_running_the_guard(loaded: &Properties) -> bool {
    let control = String::from_utf8_lossy(loaded.get("ControlPID")).parse().unwrap_or(0);
    control != 0 && [std::process::id(), parent_id()].contains(&control)
}

fn loaded_files(loaded: &Properties) -> Vec<PathBuf> {
    let drop_ins = loaded.get("DropInPaths").split(|&byte| byte == b' ');
    [loaded.get("FragmentPath")]
        .into_iter()
        .chain(drop_ins)
        .filter(|it| !it.is_empty())
        .map(path)
        .collect()
}

/// Where systemd cannot be asked: the unit, then its drop-ins by name.
fn files_on_disk(unit: &str) -> Vec<PathBuf> {
    let directories = UNIT_DIRECTORIES.iter().map(Path::new);
    let mut drop_ins = BTreeMap::new();
    for directory in directories.clone().rev() {
        let entries =
            fs::read_dir(directory.join(format!("{unit}.d"))).into_iter().flatten().flatten();
        let confs = entries.filter(|entry| entry.file_name().as_bytes().ends_with(b".conf"));
        drop_ins.extend(confs.map(|entry| (entry.file_name(), entry.path())));
    }
    let fragment = directories.map(|directory| directory.join(unit)).find(|file| file.exists());
    fragment
        .map(|fragment| [fragment].into_iter().chain(drop_ins.into_values()).collect())
        .unwrap_or_default()
}

fn matches(pattern: &[u8]) -> Vec<PathBuf> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let wildcard = str::from_utf8(pattern).ok().filter(|it| it.contains(['*', '?', '[']));
    match wildcard.and_then(|it| glob::glob_with(it, options).ok()) {
        Some(files) => files.flatten().collect(),
        None => vec![path(pattern)],
    }
}

/// A missing file is empty, as an optional one is to systemd.
fn read(file: &Path) -> Known<Vec<u8>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| {
            format!("cannot read {} of the kubelet's unit: {error}", BytePath::from_path(file))
        }),
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
