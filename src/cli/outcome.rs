//! Delivering a report, and the exit status that it means.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::{USAGE_OR_INPUT, print};
use crate::engine::supervise::supervised;
use crate::facts::Role;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::log::{self, Destination};
use crate::os::{progress, state};
use crate::report::{FailOn, Format, Report, prometheus};

#[derive(Clone)]
pub struct Outcome {
    pub role: Role,
    /// A full pipe or a hung metrics directory must not keep a kubelet waiting for longer.
    pub patience: Duration,
    /// `fix` and `exec` may have a kubelet waiting on them, so only a finding makes them fail.
    pub is_check: bool,
    pub is_off: bool,
    pub format: Format,
    /// Standard output is the kubelet's.
    pub text_to_stderr: bool,
    pub fail_on: FailOn,
    pub metrics_file: Option<PathBuf>,
    /// It was asked for by a flag. The node's own file is not every user's to write.
    pub insists_on_metrics: bool,
}

impl Outcome {
    pub fn conclude(&self, report: Report) -> ExitCode {
        let fails = report.fails(self.fail_on);
        // node-problem-detector reads any status above 1 as "unknown".
        let is_unknown_to_npd = self.format == Format::Npd && report.is_inconclusive();
        let deadline = match self.role {
            Role::Manual => Deadline::NEVER,
            Role::PreStart | Role::Periodic => Deadline::after(self.patience),
        };
        let (outcome, report) = (self.clone(), Report { has_failed: fails, ..report });
        let is_delivered = supervised(deadline, move || outcome.deliver(report)).unwrap_or(false);
        if fails {
            ExitCode::FAILURE
        } else if self.is_check && (is_unknown_to_npd || !is_delivered) {
            ExitCode::from(USAGE_OR_INPUT)
        } else {
            ExitCode::SUCCESS
        }
    }

    fn deliver(&self, report: Report) -> bool {
        progress::set("writing the report", 0);
        // The process ends next, which is quicker than freeing an action for every mount.
        let report = Box::leak(Box::new(report));
        let is_silent = match self.role {
            Role::Manual => false,
            Role::PreStart => self.is_off,
            Role::Periodic => !report.has_news(),
        };
        let is_printed = match self.format {
            Format::Text if is_silent => true,
            Format::Text if self.text_to_stderr => report
                .write(Format::Text, &mut io::stderr(), Destination::of(&io::stderr()))
                .is_ok(),
            format => {
                print(|out| report.write(format, out, Destination::of(&io::stdout())))
                    == ExitCode::SUCCESS
            }
        };
        let file = self.metrics_file.as_deref().filter(|_| !self.is_off);
        file.is_none_or(|file| self.write_metrics(report, file)) && is_printed
    }

    fn write_metrics(&self, report: &Report, file: &Path) -> bool {
        let mut text = Vec::new();
        let written = prometheus::write(report, &mut text)
            .and_then(|()| state::write_atomically(file, &text));
        let Err(error) = written else { return true };
        log::warning(format_args!("cannot write {}: {error}", BytePath::from_path(file)));
        error.kind() == io::ErrorKind::PermissionDenied && !self.insists_on_metrics
    }
}
