//! `check`, `fix`, `exec` and `snapshot`: from options to a report and an exit status.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::invocation::resolve;
use super::output::conclude;
use super::{USAGE_OR_INPUT, print, refuse};
use crate::cli::arguments;
use crate::cli::settings::{Options, Stored};
use crate::clients::systemd::manager;
use crate::engine::invocation::Invocation;
use crate::engine::supervise::supervised;
use crate::facts::{Fact, Node, Role, snapshot};
use crate::model::mounts::saved;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::process::{self, RaisedFileLimit};
use crate::os::{self, destination};
use crate::repair::link;
use crate::repair::verdict::VerdictFile;
use crate::{checks, engine, observe};

pub fn check(
    arguments::Check { mountinfo, snapshot, options, kubelet, .. }: arguments::Check,
) -> ExitCode {
    let is_local = mountinfo.is_none() && snapshot.is_none();
    let settings = if is_local { Stored::load } else { Stored::from_environment };
    let invocation = Arc::new(resolve(options, settings, Role::Manual, false, kubelet.command));
    let kubelet = &invocation.kubelet;
    // Stated flags, or a version, ask what another kubelet would make of the same node.
    let restated = |mut node: Node| {
        if !kubelet.command.is_empty() {
            node.restate(kubelet.stated_settings());
        }
        Node { version: kubelet.version.map_or(node.version, Fact::Known), ..node }
    };
    let node = match (mountinfo, snapshot) {
        (Some(file), _) => {
            read_input(&file, saved::read).map(|table| observe::saved(table, kubelet))
        }
        (_, Some(file)) => read_input(&file, snapshot::read).map(restated),
        (None, None) => return conclude(&invocation, engine::run(&invocation)),
    };
    match node {
        Ok(node) => conclude(&invocation, engine::replay(&invocation, node)),
        Err(error) => refuse(&error),
    }
}

pub fn fix(
    arguments::Fix { dry_run, pre_start, periodic, verdict_file, options, kubelet, .. }: arguments::Fix,
) -> ExitCode {
    let role = match (pre_start, periodic) {
        (true, _) => Role::PreStart,
        (_, true) => Role::Periodic,
        _ => Role::Manual,
    };
    if role != Role::Manual {
        destination::assume_sockets_are_the_journal();
    }
    let invocation = resolve(options, Stored::load, role, !dry_run, kubelet.command);
    let invocation =
        Arc::new(Invocation { verdict_file: verdict_file.map(VerdictFile), ..invocation });
    let _limit = RaisedFileLimit::new();
    let report = engine::run(&invocation);
    write_verdict(&invocation, report.fails(invocation.fail_on));
    let status = conclude(&invocation, report);
    // After a start that was held back, old systemd runs no ExecStopPost= to remove the file.
    if status == ExitCode::SUCCESS && hands_on_path(&invocation) {
        // Without the link the kubelet still mounts.
        last_step(&invocation, || {
            link::write_environment_file().unwrap_or_else(warn_of_missing_link)
        });
    }
    status
}

pub fn exec(arguments::Exec { options, command }: arguments::Exec) -> ExitCode {
    let mut invocation = resolve(options, Stored::load, Role::PreStart, true, command.clone());
    invocation.output.text_to_stderr = true;
    let invocation = Arc::new(invocation);
    let limit = RaisedFileLimit::new();
    if conclude(&invocation, engine::run(&invocation)) != ExitCode::SUCCESS {
        return ExitCode::FAILURE;
    }
    drop(limit);
    let mut kubelet = Command::new(&command[0]);
    if invocation.repairs() {
        let path = last_step(&invocation, || link::install().map_err(warn_of_missing_link).ok());
        kubelet.envs(path.flatten().map(|path| ("PATH", path)));
    }
    process::replace_with(kubelet.args(&command[1..]))
}

pub fn snapshot(arguments::Snapshot { source, kubelet, .. }: arguments::Snapshot) -> ExitCode {
    let every_check = checks::ALL.iter().map(|check| check.id).collect();
    let options =
        Options { source, only: Some(every_check), skip: Some(Vec::new()), ..Options::default() };
    match engine::snapshot(resolve(options, Stored::load, Role::Manual, false, kubelet.command)) {
        Ok(node) => {
            if node.is_a_foreign_container() {
                let finding = checks::guard::in_a_foreign_container();
                log::warn!("{}. {}", finding.summary, finding.remedy);
            }
            print(|out| snapshot::write(&node, out))
        }
        Err(trouble) => {
            log::error!("{}", trouble.summary);
            ExitCode::from(USAGE_OR_INPUT)
        }
    }
}

fn write_verdict(invocation: &Invocation, holds: bool) {
    let Some(file) = invocation.verdict_file.clone() else { return };
    let is_waiting = invocation.kubelet.loaded.as_ref().is_some_and(|it| it.waits_for_the_guard());
    let waiting_unit = invocation.kubelet.unit.clone().filter(|_| is_waiting);
    last_step(invocation, move || file.write_or_stop(holds, waiting_unit.as_deref()));
}

/// Whether, for all that is known, the guard's PATH is the unit's and the unit reads it back.
fn hands_on_path(invocation: &Invocation) -> bool {
    let takes_it =
        |unit: &manager::Loaded| unit.waits_for_the_guard() && os::link::is_taken_by(&unit.service);
    invocation.role == Role::PreStart
        && invocation.repairs()
        && invocation.kubelet.loaded.as_ref().is_none_or(takes_it)
}

/// Runs what follows the checks, and gives it up before the kubelet's start would time out.
fn last_step<T: Send + 'static>(
    invocation: &Invocation,
    step: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    supervised(Deadline::after(invocation.step_timeout), step).ok()
}

fn read_input<T>(file: &Path, read: impl FnOnce(Box<dyn Read>) -> Result<T>) -> Result<T> {
    if file == Path::new("-") {
        return read(Box::new(io::stdin().lock())).context("standard input");
    }
    let opened = File::open(file).map_err(Into::into);
    opened.and_then(|it| read(Box::new(it))).with_context(|| BytePath::from_path(file).to_string())
}

fn warn_of_missing_link(error: io::Error) {
    // Without systemd the kubelet makes no scopes.
    if manager::is_booted() {
        log::warn!("the systemd-run link is not put on the kubelet's PATH: {error}");
    }
}
