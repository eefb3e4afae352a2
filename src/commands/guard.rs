//! `check`, `fix`, `exec` and `snapshot`: from options to a report and an exit status.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};

use super::outcome::Outcome;
use super::{USAGE_OR_INPUT, print};
use crate::checks::{self, Policy};
use crate::deadline::Deadline;
use crate::mounts::saved;
use crate::node::{Node, Role};
use crate::observe::{self, Request};
use crate::path::BytePath;
use crate::plan::Finding;
use crate::report::{FailOn, Format, Report};
use crate::run::Job;
use crate::settings::{Mode, Options, Stored};
use crate::supervise::supervised;
use crate::systemd::{link, systemctl};
use crate::{cli, log, process, snapshot};

/// Below the 90 seconds for which systemd waits for an ExecStartPre=.
const DEFAULT_TIMEOUT: f64 = 60.0;
/// The timer's service has no start timeout, and a deep stack takes minutes to read.
const DEFAULT_PERIODIC_TIMEOUT: f64 = 3600.0;
const DEFAULT_STACK_DEPTH: usize = 16;

pub fn check(cli::Check { mountinfo, snapshot, options, kubelet }: cli::Check) -> ExitCode {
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

pub fn fix(cli::Fix { dry_run, pre_start, periodic, options, kubelet }: cli::Fix) -> ExitCode {
    let role = match (pre_start, periodic) {
        (true, _) => Role::PreStart,
        (_, true) => Role::Periodic,
        _ => Role::Manual,
    };
    if role != Role::Manual {
        log::assume_sockets_are_the_journal();
    }
    let (run, job) = Run::new(options, Stored::load(), role, !dry_run, kubelet.command);
    if pre_start && run.repairs() {
        link::write_environment_file().unwrap_or_else(warn_of_missing_link);
    }
    run.outcome.conclude(run.perform(job))
}

pub fn exec(cli::Exec { options, command }: cli::Exec) -> ExitCode {
    let (mut run, job) = Run::new(options, Stored::load(), Role::PreStart, true, command.clone());
    run.outcome.text_to_stderr = true;
    if run.outcome.conclude(run.perform(job)) != ExitCode::SUCCESS {
        return ExitCode::FAILURE;
    }
    let mut kubelet = Command::new(&command[0]);
    if run.repairs() {
        kubelet.envs(
            link::search_path_with_link().map_err(warn_of_missing_link).map(|path| ("PATH", path)),
        );
    }
    process::replace_with(kubelet.args(&command[1..]))
}

pub fn snapshot(cli::Snapshot { source, kubelet }: cli::Snapshot) -> ExitCode {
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

/// What the options say about a run's manner and its end.
struct Run {
    mode: Mode,
    settings_errors: Vec<String>,
    outcome: Outcome,
}

impl Run {
    fn new(
        flags: Options,
        stored: Stored,
        role: Role,
        wants_repairs: bool,
        command: Vec<OsString>,
    ) -> (Self, Job) {
        let mode = stored.mode(flags.mode);
        let options = flags.or(stored.options);
        let fail_on = match (mode, role) {
            (Mode::Report, _) if wants_repairs => FailOn::Never,
            (_, Role::Manual) => options.fail_on.unwrap_or(FailOn::Error),
            (_, Role::PreStart) => options.fail_on.unwrap_or(FailOn::Harm),
            (_, Role::Periodic) => options.fail_on.unwrap_or(FailOn::Never),
        };
        let default_timeout =
            if role == Role::Periodic { DEFAULT_PERIODIC_TIMEOUT } else { DEFAULT_TIMEOUT };
        let job = Job {
            deadline: match options.source.timeout.unwrap_or(default_timeout) {
                0.0 => Deadline::NEVER,
                seconds => Deadline::after(Duration::from_secs_f64(seconds)),
            },
            policy: policy(&options, wants_repairs),
            request: Request {
                command,
                unit: options.source.unit,
                version: options.source.kubelet_version,
                role,
                link_is_enabled: mode == Mode::Repair,
            },
        };
        let outcome = Outcome {
            role,
            is_check: !wants_repairs,
            is_off: mode == Mode::Off,
            format: options.output.unwrap_or(Format::Text),
            text_to_stderr: false,
            fail_on,
            metrics_file: options.metrics_file,
        };
        (Self { mode, settings_errors: stored.errors, outcome }, job)
    }

    fn repairs(&self) -> bool {
        !self.outcome.is_check && self.mode == Mode::Repair
    }

    fn perform(&self, job: Job) -> Report {
        self.supervise(job, Box::new(if self.repairs() { Job::fix } else { Job::check }))
    }

    fn supervise(&self, job: Job, work: Box<dyn FnOnce(Job) -> Report + Send>) -> Report {
        let mut report = Report::default();
        if self.mode == Mode::Off {
            return report;
        }
        match supervised(job.deadline, || work(job)) {
            Ok(finished) => report = finished,
            Err(trouble) => report.add_trouble(*trouble),
        }
        for error in &self.settings_errors {
            let finding = Finding::unknown(format!("the guard's settings are invalid: {error}"));
            report.add_trouble(
                finding.remedy("Until that is mended, the guard runs in report mode."),
            );
        }
        Report { repairs_withheld: !self.outcome.is_check && !self.repairs(), ..report }
    }
}

fn policy(options: &Options, wants_repairs: bool) -> Policy {
    let is_selected = |id: &&str| match &options.only {
        Some(only) => only.contains(id),
        // Probing volumes could keep a kubelet waiting, and repairs nothing.
        None => !wants_repairs || *id != checks::dead_mounts::CHECK.id,
    };
    let is_skipped = |id: &&str| options.skip.iter().flatten().any(|skipped| skipped == id);
    Policy {
        checks: checks::ALL
            .iter()
            .map(|check| check.id)
            .filter(is_selected)
            .filter(|id| !is_skipped(id))
            .collect(),
        keep: options.keep.clone(),
        unmount_copies: options.unmount_copies.unwrap_or(false),
        create_reserved: options.create_reserved.unwrap_or(false),
        stack_depth: options.stack_depth.unwrap_or(DEFAULT_STACK_DEPTH),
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
    if systemctl::is_booted() {
        log::warning(format_args!(
            "the systemd-run link is not put on the kubelet's PATH: {error}"
        ));
    }
}
