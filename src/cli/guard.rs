//! `check`, `fix`, `exec` and `snapshot`: from options to a report and an exit status.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::setup::Run;
use super::{USAGE_OR_INPUT, print};
use crate::cli::arguments;
use crate::cli::settings::{Options, Stored};
use crate::clients::systemd::manager;
use crate::engine::Job;
use crate::engine::supervise::supervised;
use crate::facts::{Node, Role, snapshot};
use crate::model::mounts::saved;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::{log, process};
use crate::repair::link;
use crate::{checks, observe};

pub fn check(
    arguments::Check { mountinfo, snapshot, options, kubelet }: arguments::Check,
) -> ExitCode {
    let is_local = mountinfo.is_none() && snapshot.is_none();
    let stored = if is_local { Stored::load() } else { Stored::from_environment() };
    let (run, job) = Run::new(options, stored, Role::Manual, false, kubelet.command);
    let node = match (mountinfo, snapshot) {
        (Some(file), _) => {
            read_input(&file, saved::read).map(|table| observe::saved(table, &job.request))
        }
        (_, Some(file)) => read_input(&file, snapshot::read).map(|node| with_version(node, &job)),
        (None, None) => return run.outcome.conclude(run.perform(job)),
    };
    match node {
        Ok(node) => {
            // The process ends next, which is quicker than freeing every path.
            let node = Box::leak(Box::new(node));
            let judge = |job: Job| job.report(checks::judge(node, &job.policy));
            run.outcome.conclude(run.supervise(job, Box::new(judge)))
        }
        Err(error) => {
            log::error(format_args!("{error:#}"));
            ExitCode::from(USAGE_OR_INPUT)
        }
    }
}

pub fn fix(
    arguments::Fix { dry_run, pre_start, periodic, options, kubelet }: arguments::Fix,
) -> ExitCode {
    let role = match (pre_start, periodic) {
        (true, _) => Role::PreStart,
        (_, true) => Role::Periodic,
        _ => Role::Manual,
    };
    if role != Role::Manual {
        log::assume_sockets_are_the_journal();
    }
    let (run, job) = Run::new(options, Stored::load(), role, !dry_run, kubelet.command);
    let status = run.outcome.conclude(run.perform(job));
    // After a start that was held back, old systemd runs no ExecStopPost= to remove the file.
    if run.hands_on_path && run.repairs() && status == ExitCode::SUCCESS {
        let write = || link::write_environment_file().unwrap_or_else(warn_of_missing_link);
        // Without the link the kubelet still mounts.
        let _ = supervised(Deadline::after(run.outcome.patience), write);
    }
    status
}

pub fn exec(arguments::Exec { options, command }: arguments::Exec) -> ExitCode {
    let (mut run, job) = Run::new(options, Stored::load(), Role::PreStart, true, command.clone());
    run.outcome.text_to_stderr = true;
    if run.outcome.conclude(run.perform(job)) != ExitCode::SUCCESS {
        return ExitCode::FAILURE;
    }
    let mut kubelet = Command::new(&command[0]);
    if run.repairs() {
        kubelet.envs(link::install().map_err(warn_of_missing_link).map(|path| ("PATH", path)));
    }
    process::replace_with(kubelet.args(&command[1..]))
}

pub fn snapshot(arguments::Snapshot { source, kubelet }: arguments::Snapshot) -> ExitCode {
    let every_check = checks::ALL.iter().map(|check| check.id).collect();
    let options =
        Options { source, only: Some(every_check), skip: Some(Vec::new()), ..Options::default() };
    let (_, job) = Run::new(options, Stored::load(), Role::Manual, false, kubelet.command);
    match supervised(job.deadline, || job.snapshot()) {
        Ok(node) => print(|out| snapshot::write(&node, out)),
        Err(trouble) => {
            log::error(trouble.summary);
            ExitCode::from(USAGE_OR_INPUT)
        }
    }
}

fn read_input<T>(file: &Path, read: impl FnOnce(Box<dyn Read>) -> Result<T>) -> Result<T> {
    if file == Path::new("-") {
        return read(Box::new(io::stdin().lock())).context("standard input");
    }
    let opened = File::open(file).map_err(Into::into);
    opened.and_then(|it| read(Box::new(it))).with_context(|| BytePath::from_path(file).to_string())
}

/// --kubelet-version asks what another kubelet would make of the same node.
fn with_version(node: Node, job: &Job) -> Node {
    Node { version: job.request.version.map_or(node.version, Ok), ..node }
}

fn warn_of_missing_link(error: io::Error) {
    // Without systemd the kubelet makes no scopes.
    if manager::is_booted() {
        log::warning(format_args!(
            "the systemd-run link is not put on the kubelet's PATH: {error}"
        ));
    }
}
