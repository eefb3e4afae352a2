//! Delivering a report, and the exit status that it means.

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use super::{USAGE_OR_INPUT, print};
use crate::checks::policy::FailOn;
use crate::engine::invocation::{Invocation, MetricsFile};
use crate::engine::supervise::supervised;
use crate::facts::{Caller, Task};
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::destination::Destination;
use crate::os::{progress, state};
use crate::plan::Finding;
use crate::report::{Format, Report, Start, prometheus};

pub fn conclude(invocation: &Arc<Invocation>, report: Report) -> ExitCode {
    let level = invocation.policy.fail_on;
    let is_unanswered = invocation.asks_what_if
        && level != FailOn::Never
        && matches!(report.start(), Start::InDoubt(_) | Start::NotTried);
    let is_for_npd = invocation.output.format == Format::Npd && !report.is_for_a_reboot;
    let fails = is_unanswered
        || match is_for_npd {
            true => report.failing(level).any(Finding::is_of_this_boot),
            false => report.fails(level),
        };
    // node-problem-detector reads any status above 1 as "unknown".
    let is_unknown_to_npd = is_for_npd
        && report
            .findings
            .iter()
            .any(|finding| finding.is_of_this_boot() && finding.is_open_question());
    // A full pipe or a hung metrics directory must not keep a kubelet waiting.
    let deadline = match invocation.run.caller {
        Caller::Operator => Deadline::NEVER,
        _ => Deadline::after(invocation.step_timeout),
    };
    let report = Report { has_failed: fails, ..report };
    let shared = invocation.clone();
    let is_delivered = supervised(deadline, move || deliver(&shared, &report)).unwrap_or(false);
    if fails {
        ExitCode::FAILURE
    } else if !invocation.run.only_checks() || is_delivered && !is_unknown_to_npd {
        // `fix` and `exec` may have a kubelet waiting on them, so only a finding makes them fail.
        ExitCode::SUCCESS
    } else {
        ExitCode::from(USAGE_OR_INPUT)
    }
}

fn deliver(Invocation { run, output, .. }: &Invocation, report: &Report) -> bool {
    progress::set("writing the report", 0);
    let is_silent = match run.caller {
        Caller::Operator => false,
        Caller::Hook => run.task == Task::Nothing,
        Caller::Timer | Caller::Watch => report.news().next().is_none(),
    };
    let is_printed = match output.format {
        Format::Text if is_silent => true,
        Format::Text if output.text_to_stderr => {
            report.write(Format::Text, &mut io::stderr(), Destination::of(&io::stderr())).is_ok()
        }
        format => {
            print(|out| report.write(format, out, Destination::of(&io::stdout())))
                == ExitCode::SUCCESS
        }
    };
    let file = output.metrics_file.as_ref().filter(|_| run.task != Task::Nothing);
    file.is_none_or(|file| write_metrics(report, file)) && is_printed
}

fn write_metrics(report: &Report, file: &MetricsFile) -> bool {
    let (path, is_optional) = match file {
        MetricsFile::Named(path) => (path, false),
        // An operator's run that saw nothing must not clear the node's alerts.
        MetricsFile::OfTheNode(_)
            if report.run.caller == Caller::Operator && report.is_cut_short() =>
        {
            return true;
        }
        MetricsFile::OfTheNode(path) => (path, true),
    };
    let mut text = Vec::new();
    let written =
        prometheus::write(report, &mut text).and_then(|()| state::write_atomically(path, &text));
    let Err(error) = written else { return true };
    log::warn!("cannot write {}: {error}", BytePath::from_path(path));
    // An ordinary user may lack permission to write the node's metrics file.
    error.kind() == io::ErrorKind::PermissionDenied && is_optional
}
