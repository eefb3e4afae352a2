//! From flags, settings and the waiting unit to an `Invocation`.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::settings::{Options, Stored};
use crate::checks::policy::{FailOn, Policy};
use crate::checks::{self, Check, Runs};
use crate::clients::systemd::manager::Loaded;
use crate::engine::invocation::{Invocation, MetricsFile, Output};
use crate::engine::supervise::supervised;
use crate::facts::{Caller, Mode, RunKind, Task};
use crate::observe::{self, KubeletSource, Schedule, WhatIf};
use crate::os::deadline::{Deadline, Wait};
use crate::report::Format;

/// How long systemd waits for an ExecStartPre= by default.
const USUAL_START_TIMEOUT: Duration = Duration::from_secs(90);
/// The timer's service has no start timeout, and a deep stack takes minutes to read.
pub const PERIODIC_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_STACK_DEPTH: usize = 16;

/// What the command line asks for, before the settings are applied.
pub struct Request {
    pub run: RunKind,
    pub subject: Subject,
    pub flags: Options,
    /// The kubelet's command line, if one followed `--`.
    pub command: Vec<OsString>,
    pub what_if: WhatIf,
    pub is_for_a_reboot: bool,
}

/// What is to be judged, which decides whose settings count.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    ThisNode,
    /// With `--host`, the flags and the environment are a pod's, and cannot loosen the node's mode.
    NodeOfThisPod,
    /// This node as its hook sees it, which lacks this process's environment.
    NextStart,
    /// A saved table or a snapshot, on which this node's files have no bearing.
    SavedFile,
}

impl Subject {
    pub fn node(is_host_flag_set: bool) -> Self {
        if is_host_flag_set { Self::NodeOfThisPod } else { Self::ThisNode }
    }
}

impl Request {
    pub fn new(run: RunKind, subject: Subject, flags: Options, command: Vec<OsString>) -> Self {
        Self { run, subject, flags, command, what_if: WhatIf::default(), is_for_a_reboot: false }
    }

    pub fn resolve(self) -> Invocation {
        let began = Instant::now();
        let Self { run: asked, subject, flags, command, what_if, is_for_a_reboot } = self;
        let files =
            if subject == Subject::SavedFile { Stored::default() } else { Stored::from_files() };
        let stored = match subject {
            Subject::NextStart => files.clone(),
            _ => files.clone().with_environment(),
        };
        let named_metrics_file = flags.metrics_file.clone();
        let options = flags.or(stored.options());
        if let Some(level) = options.source.log {
            log::set_max_level(level.into());
        }

        let mut chosen_mode = options.mode.unwrap_or_default();
        if subject == Subject::NodeOfThisPod {
            chosen_mode = chosen_mode.min(files.options().mode.unwrap_or_default());
        }
        let mode = stored.limit(Some(chosen_mode));
        let run = asked.in_mode(mode);
        let hook_mode = match run.caller {
            Caller::Hook => mode,
            // `check --mode report` asks what that mode would mean.
            Caller::Operator if subject == Subject::ThisNode => mode.min(files.mode()),
            _ => files.mode(),
        };
        let is_what_if = subject == Subject::SavedFile
            || is_for_a_reboot
            || (run.caller == Caller::Operator || run.only_checks())
                && !(command.is_empty()
                    && !what_if.is_asked()
                    && options.asks_the_same(&files.options()));
        let metrics_of_the_node = options.metrics_file.clone().filter(|_| !is_what_if);

        let is_awaited = run.is_hook() && run.task != Task::Nothing;
        let loaded = is_awaited.then(|| load_unit(options.source.unit.clone())).flatten();
        let start_timeout = start_timeout(loaded.as_ref());
        let deadline = match options.source.timeout {
            Some(0.0) => Deadline::NEVER,
            Some(seconds) => Deadline::after(Duration::from_secs_f64(seconds)),
            None if run.is_in_background() => Deadline::after(PERIODIC_TIMEOUT),
            None if run == RunKind::new(Caller::Operator, Task::Repair)
                && !is_awaited_by_a_unit() =>
            {
                Deadline::after_stall(start_timeout * 2 / 3)
            }
            None => Deadline::after((start_timeout * 2 / 3).saturating_sub(began.elapsed())),
        };

        if deadline.is_fixed() {
            log::debug!("this run may take {} s", deadline.remaining().as_secs());
        }

        let format = options.output.unwrap_or(Format::Text);
        let is_monitoring =
            run.is_in_background() || matches!(format, Format::Npd | Format::Prometheus);
        let schedule = match run.caller {
            Caller::Hook => Schedule::OncePerInputs,
            _ if is_monitoring && !what_if.is_asked() && subject != Subject::NextStart => {
                Schedule::Daily
            }
            _ => Schedule::Now,
        };

        Invocation {
            run,
            mode,
            hook_mode,
            asks_what_if: what_if.is_asked(),
            is_for_a_reboot,
            policy: policy(&options, asked, chosen_mode),
            kubelet: KubeletSource {
                command,
                unit: options.source.unit,
                loaded,
                // A version in the settings describes the installed binary, not the one to try.
                version: options.source.kubelet_version.filter(|_| what_if.binary.is_none()),
                what_if,
                schedule,
                is_from_a_pod: subject == Subject::NodeOfThisPod,
            },
            deadline,
            step_timeout: start_timeout / 10,
            invalid_settings: stored.findings(),
            verdict_file: None,
            output: Output {
                format,
                text_to_stderr: false,
                metrics_file: (named_metrics_file.map(MetricsFile::Named))
                    .or(metrics_of_the_node.map(MetricsFile::OfTheNode)),
            },
        }
    }
}

/// Comes before the run, whose deadline depends on the unit.
fn load_unit(unit: Option<String>) -> Option<Loaded> {
    let deadline = Deadline::after(Wait::Systemd.limit());
    supervised(deadline, move || {
        observe::load_unit(unit.as_deref(), deadline.for_wait(Wait::Systemd))
    })
    .ok()?
}

/// A unit may run a plain `fix` as one step of its start.
fn is_awaited_by_a_unit() -> bool {
    let deadline = Deadline::after(Wait::Reply.limit());
    supervised(deadline, move || observe::is_awaited_by_a_unit(deadline.for_wait(Wait::Reply)))
        .unwrap_or(true)
}

fn start_timeout(unit: Option<&Loaded>) -> Duration {
    let waiting = unit.filter(|loaded| loaded.waits_for_the_guard());
    let timeout = waiting.and_then(|loaded| loaded.start_timeout);
    timeout.map_or(USUAL_START_TIMEOUT, |timeout| timeout.min(USUAL_START_TIMEOUT))
}

/// `chosen_mode` is what a flag or a valid setting says. An invalid one cannot release a hold.
fn policy(options: &Options, asked: RunKind, chosen_mode: Mode) -> Policy {
    let is_selected = |check: &&Check| match &options.only {
        Some(only) => only.contains(&check.id),
        None => {
            check.runs != Runs::UnlessHurried || asked.only_checks() || asked.is_in_background()
        }
    };
    let is_in_a_glance =
        |check: &&Check| asked.task != Task::Glance || check.runs == Runs::AtEveryGlance;
    let is_skipped = |id: &&str| options.skip.iter().flatten().any(|skipped| skipped == id);
    let all = checks::ALL.iter().filter(is_selected).filter(is_in_a_glance).map(|check| check.id);
    let fail_on = match asked.caller {
        _ if asked.repairs() && chosen_mode == Mode::Report => FailOn::Never,
        Caller::Operator => options.fail_on.unwrap_or(FailOn::Error),
        // The guard's own trouble is `unknown`, and holds no kubelet back: safety rule 9.
        Caller::Hook => {
            options.fail_on.filter(|level| *level != FailOn::Unknown).unwrap_or(FailOn::Harm)
        }
        Caller::Timer | Caller::Watch => options.fail_on.unwrap_or(FailOn::Never),
    };
    Policy {
        checks: all.filter(|id| !is_skipped(id)).collect(),
        keep: options.keep.clone(),
        unmount_copies: options.unmount_copies.unwrap_or(false),
        create_reserved: options.create_reserved.unwrap_or(false),
        stack_depth: options.stack_depth.unwrap_or(DEFAULT_STACK_DEPTH),
        fail_on,
    }
}
