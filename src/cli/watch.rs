//! `watch`: the watcher's set-up, and the passes that it starts.

use std::fs::File;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arguments::Watch;
use super::invocation::{PERIODIC_TIMEOUT, Request, Subject};
use super::output::conclude;
use super::settings::{Options, Stored};
use super::{host, refuse};
use crate::checks::policy::FailOn;
use crate::engine::invocation::Invocation;
use crate::facts::{Caller, Mode, RunKind, Task};
use crate::observe::Schedule;
use crate::os::clock;
use crate::os::process::RaisedFileLimit;
use crate::report::Report;
use crate::watch::pass::{self, Kind, Summary};
use crate::watch::{Setup, restart};
use crate::{checks, engine, watch};

const DEFAULT_INTERVAL_SECONDS: u64 = 300;

pub fn run(request: Watch) -> ExitCode {
    start(request).map_or_else(|error| refuse(&error), |()| ExitCode::SUCCESS)
}

pub fn pass(kind: Kind, request: Watch) -> ExitCode {
    let summary = match kind {
        Kind::Glance => glance(request),
        Kind::Look => look(request),
    };
    summary.send().map_or_else(|error| refuse(&error), |()| ExitCode::SUCCESS)
}

/// Ignores invalid settings, which each pass reports.
fn start(Watch { place, events, watching, options, .. }: Watch) -> Result<()> {
    let stored = Stored::from_files().with_environment();
    let (watching, source) =
        (watching.or(stored.watch_options()), options.or(stored.options()).source);
    if let Some(level) = source.log {
        log::set_max_level(level.into());
    }
    watch::run(Setup {
        table: match place.host {
            true => host::open_table()?,
            false => {
                File::open("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?
            }
        },
        node_root: if place.host { "/proc/1/root" } else { "/" },
        interval: Duration::from_secs(watching.interval.unwrap_or(DEFAULT_INTERVAL_SECONDS)),
        timeout: match source.timeout {
            Some(0.0) => Duration::MAX,
            seconds => seconds.map_or(PERIODIC_TIMEOUT, Duration::from_secs_f64),
        },
        listen: watching.listen,
        events_node: events,
    })
}

fn resolve(Watch { place, options, kubelet, .. }: Watch, task: Task) -> Invocation {
    let (run, subject) = (RunKind::new(Caller::Watch, task), Subject::node(place.host));
    Request::new(run, subject, options, kubelet.command).resolve()
}

fn glance(watch: Watch) -> Summary {
    let mut invocation = resolve(watch, Task::Glance);
    invocation.deadline = invocation.deadline.at_most(pass::GLANCE_TIMEOUT);
    Summary::of_glance(&engine::run(&Arc::new(invocation)))
}

fn look(watch: Watch) -> Summary {
    let flags = watch.watching.clone();
    let may_restart = || {
        let stored = Stored::from_files().with_environment();
        flags.clone().or(stored.watch_options()).restart_kubelet == Some(true)
    };
    let invocation = Arc::new(resolve(watch, Task::Repair));
    let _limit = RaisedFileLimit::new();
    let began = clock::now();
    let report = engine::run(&invocation);
    let mut summary =
        Summary { next_trial: Schedule::next_trial(began), ..Summary::of_look(&report) };
    let stack = restart::stack_for_the_hook(&report)
        .filter(|_| invocation.run.repairs() && may_restart())
        .cloned();
    let unit = report.overview.unit.clone();
    conclude(&invocation, report);
    if let Some(stack) = stack {
        match restart::for_stack(&stack, unit, || check_as_the_hook(&invocation)) {
            Ok(notice) => summary.notices.push(notice),
            Err(why) => log::warn!("the kubelet is not restarted: {why:#}"),
        }
    }
    summary
}

/// `check` under the hook's settings, which may differ from the watcher's, but with every check.
fn check_as_the_hook(look: &Invocation) -> Result<Report> {
    let mut options = Options::default();
    options.source.unit.clone_from(&look.kubelet.unit);
    options.source.kubelet_version = look.kubelet.version;
    let run = RunKind::new(Caller::Operator, Task::Check);
    let mut hook = Request::new(run, Subject::NextStart, options, Vec::new()).resolve();
    ensure!(
        hook.hook_mode == Mode::Repair && hook.policy.runs(checks::mount_stack::CHECK.id),
        "the node's settings keep the hook from collapsing the stack"
    );
    ensure!(
        hook.policy.fail_on != FailOn::Warning,
        "the node's settings let a warning hold the kubelet back"
    );
    hook.kubelet.is_from_a_pod = look.kubelet.is_from_a_pod;
    hook.policy.checks = checks::ALL.iter().map(|check| check.id).collect();
    Ok(engine::run(&Arc::new(hook)))
}
