//! What a unit's start does before it runs the kubelet, and whether it has done so before.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::command::{CommandLine, starts_with};
use super::unit::path;
use super::{age, unit_files};
use crate::clients::systemd::dependencies::{self, Dependency};
use crate::clients::systemd::manager::{self, Loaded};
use crate::facts::start::{PathFault, UnusablePath};
use crate::model::path::BytePath;
use crate::model::systemd::preparations::{Command, Preparations, Provision};
use crate::model::systemd::requirements::{self, When};
use crate::model::systemd::syntax::Word;
use crate::model::systemd::unit::{Phase, credentials_directory};
use crate::os::deadline::{Deadline, Wait};
use crate::os::files;

/// The lines of a unit that add to what its start does.
const SETTINGS: &[&str] = &["ExecCondition", "ExecStartPre", "Wants", "Requires", "BindsTo"];

/// `path` if it has a fault that will outlast what precedes `command`. systemd is asked only then.
pub fn lasting(
    command: &CommandLine,
    path: &Path,
    fault: Option<PathFault>,
    deadline: Deadline,
) -> Result<Option<UnusablePath>> {
    let Some(fault) = fault else { return Ok(None) };
    let preparations = match &command.start {
        Some(unit) => of(unit, &dependencies_of(unit, deadline)?, When::AfterCommands(usize::MAX)),
        None => Preparations::default(),
    };
    Ok(unless_made(&preparations, path, fault))
}

/// In the hook they have been started already.
pub fn dependencies_of(unit: &Loaded, deadline: Deadline) -> Result<Vec<Dependency>> {
    if unit.waits_for_the_guard() || !manager::is_booted() {
        return Ok(Vec::new());
    }
    dependencies::of(&unit.unit.name, &unit.service, deadline.for_wait(Wait::Systemd))
        .context("systemd did not say which units the kubelet's unit starts")
}

/// What has been done by the moment `when` of the unit's next start.
pub fn of(unit: &Loaded, dependencies: &[Dependency], when: When) -> Preparations {
    let to_start =
        dependencies.iter().filter(|other| !other.is_active && !manager::is_a_runtime(&other.name));
    let mut preparations = Preparations {
        mounts: to_start.clone().filter_map(|other| other.mount_point.clone()).collect(),
        cleanups: (unit.service.commands_of(Phase::StopPost))
            .flat_map(|command| Command::of_line(&command.words))
            .collect(),
        ..Preparations::default()
    };
    let mut lines: Vec<_> = to_start.flat_map(|other| &other.commands).collect();
    if when != When::First && !unit.waits_for_the_guard() {
        preparations.directories.extend(unit.service.directories.iter().map(|(_, own)| path(own)));
        preparations.mounts.extend(unit.service.mounts.iter().map(|(_, point)| path(point)));
        preparations.mounts.push(credentials_directory(&unit.unit.name).into());
    }
    if let When::AfterCommands(count) = when {
        lines.extend(unit.commands_to_come().take(count).map(|command| &command.words));
    }
    let programs: Vec<_> = lines.iter().map(|words| file_run_by(words)).collect();
    for (words, program) in lines.iter().zip(&programs) {
        preparations.commands.extend(Command::of_line(words));
        if starts_with(program, b"#!") || requirements::script_of(words).is_some() {
            let script = files::read_small(program).unwrap_or_default();
            preparations.commands.extend(Command::of_script(&script));
        }
    }
    preparations.have_run = unit.last_run.is_some_and(|time| are_as_at(time, unit, &programs));
    preparations
}

fn file_run_by(words: &[Word]) -> PathBuf {
    path(requirements::script_of(words).unwrap_or(&words[0]))
}

/// systemd forgets at a reload when each command last ran, so the files' times have to tell.
fn are_as_at(time: SystemTime, unit: &Loaded, programs: &[PathBuf]) -> bool {
    let is_newer = |file: &&PathBuf| age::last_change(file).is_ok_and(|changed| changed > time);
    let adds_to_the_start =
        |line: &[u8]| SETTINGS.iter().any(|setting| line.starts_with(setting.as_bytes()));
    let others = unit.files.iter().filter(|file| !file.ends_with(unit_files::GUARDS_DROP_IN));
    !programs.iter().any(|program| is_newer(&program))
        && unit_files::last_with(others.filter(is_newer), adds_to_the_start).is_none()
}

/// `path` with the `fault` that it has now, unless the start is known to make it.
pub fn unless_made(
    preparations: &Preparations,
    path: &Path,
    fault: PathFault,
) -> Option<UnusablePath> {
    let provision = match &fault {
        PathFault::Missing => preparations.provision_of(path),
        PathFault::DanglingLink { target, .. } => {
            preparations.replacement_of(path).max(preparations.provision_of(target.as_path()))
        }
        _ => preparations.replacement_of(path),
    };
    let may_be_prepared = provision == Provision::MayBeMade;
    (provision != Provision::IsMade).then(|| UnusablePath {
        path: BytePath::from_path(path),
        fault,
        may_be_prepared,
    })
}
