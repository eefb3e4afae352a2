//! `check`, `fix`, `exec` and `snapshot`: from options to a report and an exit status.

use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;
use std::{env, io};

use super::invocation::{Request, Subject};
use super::output::conclude;
use super::{USAGE_OR_INPUT, print, saved};
use crate::checks::policy::FailOn;
use crate::cli::arguments;
use crate::cli::settings::Options;
use crate::clients::systemd::manager;
use crate::engine::invocation::Invocation;
use crate::engine::supervise::supervised;
use crate::facts::{Caller, RunKind, Task, snapshot};
use crate::model::path::BytePath;
use crate::observe::WhatIf;
use crate::os::deadline::Deadline;
use crate::os::process::{self, RaisedFileLimit};
use crate::repair::link;
use crate::repair::verdict::VerdictFile;
use crate::{checks, engine, os};

/// How long a hook that holds the kubelet back waits before it looks again.
const HOLD_PAUSE: Duration = Duration::from_secs(5);

pub fn check(
    arguments::Check {
        reboot,
        mountinfo,
        snapshot,
        kubelet_binary,
        kubelet_arg,
        place,
        options,
        kubelet,
    }: arguments::Check,
) -> ExitCode {
    let is_local = mountinfo.is_none() && snapshot.is_empty();
    let request = Request::new(
        RunKind::new(Caller::Operator, Task::Check),
        if is_local { Subject::node(place.host) } else { Subject::SavedFile },
        options,
        kubelet.command,
    );
    let what_if = WhatIf { binary: kubelet_binary, more_arguments: kubelet_arg };
    let invocation = Arc::new(Request { what_if, is_for_a_reboot: reboot, ..request }.resolve());
    match mountinfo {
        Some(file) => saved::check_table(&invocation, &file),
        None if is_local => conclude(&invocation, engine::run(&invocation)),
        None => saved::check_snapshots(&invocation, &snapshot),
    }
}

pub fn fix(fix: arguments::Fix) -> ExitCode {
    let caller = match (fix.pre_start, fix.periodic) {
        (true, _) => Caller::Hook,
        (_, true) => Caller::Timer,
        _ => Caller::Operator,
    };
    let request = Request::new(
        RunKind::new(caller, if fix.dry_run { Task::Check } else { Task::Repair }),
        Subject::node(fix.place.host),
        fix.options,
        fix.kubelet.command,
    );
    let verdict_file = fix.verdict_file.map(VerdictFile);
    let invocation = Arc::new(Invocation { verdict_file, ..request.resolve() });
    let _limit = RaisedFileLimit::new();
    let report = engine::run(&invocation);
    // Only a look at the node ends a hold: safety rule 9.
    let holds = report.fails(invocation.policy.fail_on)
        || fix.was_held && report.is_cut_short() && invocation.policy.fail_on != FailOn::Never;
    write_verdict(&invocation, holds);
    let status = conclude(&invocation, report);
    if holds && fix.wait {
        return wait_and_run_again(&invocation, fix.was_held);
    }
    if !holds && hands_on_path(&invocation) {
        // Without the link the kubelet still mounts.
        last_step(&invocation, || {
            link::write_environment_file().unwrap_or_else(warn_of_missing_link)
        });
    }
    status
}

/// The guard starts afresh, with the settings and the binary that the node has by then.
fn wait_and_run_again(invocation: &Invocation, was_held: bool) -> ExitCode {
    last_step(invocation, || {
        log::error!("holding the kubelet back until this is fixed: run kubelet-guard check");
    });
    sleep(HOLD_PAUSE);
    let mut words = env::args_os();
    let mut guard = Command::new(words.next().unwrap_or_default());
    guard.args(words.next()).args((!was_held).then_some("--was-held")).args(words);
    process::replace_with(&mut guard)
}

pub fn exec(arguments::Exec { options, command }: arguments::Exec) -> ExitCode {
    let request = Request::new(
        RunKind::new(Caller::Hook, Task::Repair),
        Subject::ThisNode,
        options,
        command.clone(),
    );
    let mut invocation = request.resolve();
    invocation.output.text_to_stderr = true;
    let invocation = Arc::new(invocation);
    let limit = RaisedFileLimit::new();
    if conclude(&invocation, engine::run(&invocation)) != ExitCode::SUCCESS {
        return ExitCode::FAILURE;
    }
    drop(limit);
    let mut kubelet = Command::new(&command[0]);
    if invocation.run.repairs() {
        let path = last_step(&invocation, || link::install().map_err(warn_of_missing_link).ok());
        kubelet.envs(path.flatten().map(|path| ("PATH", path)));
    }
    process::replace_with(kubelet.args(&command[1..]))
}

pub fn snapshot(arguments::Snapshot { place, source, kubelet }: arguments::Snapshot) -> ExitCode {
    let every_check = checks::ALL.iter().map(|check| check.id).collect();
    let options =
        Options { source, only: Some(every_check), skip: Some(Vec::new()), ..Options::default() };
    let request = Request::new(
        RunKind::new(Caller::Operator, Task::Check),
        Subject::node(place.host),
        options,
        kubelet.command,
    );
    match engine::snapshot(request.resolve()) {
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
    last_step(invocation, move || {
        if let Err(error) = file.write(holds) {
            log::warn!("cannot write {}: {error}", BytePath::from_path(&file.0));
        }
    });
}

/// Whether the hook runs with the unit's PATH, and the unit reads the environment file that it writes.
fn hands_on_path(invocation: &Invocation) -> bool {
    let takes_it = |loaded: &manager::Loaded| {
        loaded.waits_for_the_guard() && os::link::is_taken_by(&loaded.service)
    };
    invocation.run == RunKind::new(Caller::Hook, Task::Repair)
        && invocation.kubelet.loaded.as_ref().is_none_or(takes_it)
}

/// Runs a step after the checks, and abandons it before the kubelet's start would time out.
fn last_step<T: Send + 'static>(
    invocation: &Invocation,
    step: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    supervised(Deadline::after(invocation.step_timeout), step).ok()
}

fn warn_of_missing_link(error: io::Error) {
    // Without systemd the kubelet makes no scopes.
    if manager::is_booted() {
        log::warn!("the systemd-run link is not put on the kubelet's PATH: {error}");
    }
}
