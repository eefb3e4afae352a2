//! What the options, and the start that waits for the guard, make of a run.

use std::ffi::OsString;
use std::time::Duration;

use super::outcome::Outcome;
use super::start::Start;
use crate::checks;
use crate::checks::policy::Policy;
use crate::cli::settings::{Mode, Options, Stored};
use crate::engine::Job;
use crate::engine::supervise::supervised;
use crate::facts::Role;
use crate::observe::Request;
use crate::os::deadline::Deadline;
use crate::plan::Finding;
use crate::report::{FailOn, Format, Report};

/// The timer's service has no start timeout, and a deep stack takes minutes to read.
const PERIODIC_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_STACK_DEPTH: usize = 16;

/// A run's manner and its end.
pub struct Run {
    mode: Mode,
    settings_errors: Vec<String>,
    /// Its PATH is the unit's own, and the unit would read it back.
    pub hands_on_path: bool,
    pub outcome: Outcome,
}

impl Run {
    pub fn new(
        flags: Options,
        stored: Stored,
        role: Role,
        wants_repairs: bool,
        command: Vec<OsString>,
    ) -> (Self, Job) {
        let mode = stored.mode(flags.mode);
        let insists_on_metrics = flags.metrics_file.is_some();
        let options = flags.or(stored.options);
        let fail_on = match (mode, role) {
            (Mode::Report, _) if wants_repairs => FailOn::Never,
            (_, Role::Manual) => options.fail_on.unwrap_or(FailOn::Error),
            (_, Role::PreStart) => options.fail_on.unwrap_or(FailOn::Harm),
            (_, Role::Periodic) => options.fail_on.unwrap_or(FailOn::Never),
        };
        let is_awaited = role == Role::PreStart && mode != Mode::Off;
        let start = if is_awaited {
            Start::ask_systemd(options.source.unit.clone())
        } else {
            Start::none()
        };
        let deadline = match options.source.timeout {
            Some(0.0) => Deadline::NEVER,
            Some(seconds) => Deadline::after(Duration::from_secs_f64(seconds)),
            None if role == Role::Periodic => Deadline::after(PERIODIC_TIMEOUT),
            None => start.deadline_of_the_run(),
        };
        let (hands_on_path, patience) = (is_awaited && start.takes_path(), start.patience());
        let defers_version =
            start.is_first_try() && matches!(fail_on, FailOn::Harm | FailOn::Never);
        let policy = policy(&options, wants_repairs, defers_version);
        let request = Request {
            command,
            unit: options.source.unit,
            loaded: start.unit,
            version: options.source.kubelet_version,
            role,
            link_is_enabled: mode == Mode::Repair,
            wants_stacks: policy.runs(checks::mount_stack::CHECK.id),
            wants_scopes: policy.runs(checks::scope_leak::CHECK.id)
                || policy.runs(checks::scope_names::CHECK.id),
            wants_dead_mounts: policy.runs(checks::dead_mounts::CHECK.id),
        };
        let outcome = Outcome {
            role,
            patience,
            is_check: !wants_repairs,
            is_off: mode == Mode::Off,
            format: options.output.unwrap_or(Format::Text),
            text_to_stderr: false,
            fail_on,
            metrics_file: options.metrics_file,
            insists_on_metrics,
        };
        (
            Self { mode, settings_errors: stored.errors, hands_on_path, outcome },
            Job { request, policy, deadline },
        )
    }

    pub fn repairs(&self) -> bool {
        !self.outcome.is_check && self.mode == Mode::Repair
    }

    pub fn perform(&self, job: Job) -> Report {
        self.supervise(job, Box::new(if self.repairs() { Job::fix } else { Job::check }))
    }

    pub fn supervise(&self, job: Job, work: Box<dyn FnOnce(Job) -> Report + Send>) -> Report {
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

fn policy(options: &Options, wants_repairs: bool, defers_version: bool) -> Policy {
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
        defers_version,
    }
}
