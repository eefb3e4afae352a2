//! From flags, settings and the waiting unit to an `Invocation`.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::settings::{Options, Stored};
use crate::checks;
use crate::checks::policy::Policy;
use crate::clients::systemd::manager::Loaded;
use crate::clients::systemd::reply_deadline;
use crate::engine::invocation::{Invocation, Mode, Output};
use crate::engine::supervise::supervised;
use crate::facts::Role;
use crate::history::Actor;
use crate::observe::{self, KubeletSource};
use crate::os::deadline::Deadline;
use crate::report::{FailOn, Format};

/// How long systemd waits for an ExecStartPre= by default.
const USUAL_START_TIMEOUT: Duration = Duration::from_secs(90);
/// The timer's service has no start timeout, and a deep stack takes minutes to read.
pub const PERIODIC_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_STACK_DEPTH: usize = 16;

/// `load_settings` is called here, so that its time counts against the deadline.
pub fn resolve(
    flags: Options,
    load_settings: impl FnOnce() -> Stored,
    role: Role,
    wants_repairs: bool,
    command: Vec<OsString>,
) -> Invocation {
    let began = Instant::now();
    let stored = load_settings();
    let (mode, insists_on_metrics) = (stored.mode(flags.mode), flags.metrics_file.is_some());
    let options = flags.or(stored.options);
    if let Some(level) = options.source.log {
        log::set_max_level(level.into());
    }
    let fail_on = match (mode, role) {
        (Mode::Report, _) if wants_repairs => FailOn::Never,
        (_, Role::Manual) => options.fail_on.unwrap_or(FailOn::Error),
        (_, Role::PreStart) => options.fail_on.unwrap_or(FailOn::Harm),
        (_, Role::Periodic) => options.fail_on.unwrap_or(FailOn::Never),
    };

    let is_awaited = role == Role::PreStart && mode != Mode::Off;
    let loaded = is_awaited.then(|| load_unit(options.source.unit.clone())).flatten();
    let waiting = loaded.as_ref().filter(|it| it.waits_for_the_guard());
    let start_timeout = waiting
        .and_then(|it| it.start_timeout)
        .map_or(USUAL_START_TIMEOUT, |it| it.min(USUAL_START_TIMEOUT));
    let deadline = match options.source.timeout {
        Some(0.0) => Deadline::NEVER,
        Some(seconds) => Deadline::after(Duration::from_secs_f64(seconds)),
        None if role == Role::Periodic => Deadline::after(PERIODIC_TIMEOUT),
        None => Deadline::after((start_timeout * 2 / 3).saturating_sub(began.elapsed())),
    };
    let defers_version = waiting.is_some_and(|it| it.unit.restarts == Some(0))
        && matches!(fail_on, FailOn::Harm | FailOn::Never);

    Invocation {
        role,
        actor: match role {
            Role::Manual => Actor::Operator,
            Role::PreStart => Actor::Hook,
            Role::Periodic => Actor::Timer,
        },
        mode,
        wants_repairs,
        policy: policy(&options, wants_repairs, defers_version),
        kubelet: KubeletSource {
            command,
            unit: options.source.unit,
            loaded,
            version: options.source.kubelet_version,
        },
        deadline,
        step_timeout: start_timeout / 10,
        settings_errors: stored.errors,
        fail_on,
        verdict_file: None,
        output: Output {
            format: options.output.unwrap_or(Format::Text),
            text_to_stderr: false,
            metrics_file: options.metrics_file,
            insists_on_metrics,
        },
    }
}

/// Comes before the run, whose deadline depends on it.
fn load_unit(unit: Option<String>) -> Option<Loaded> {
    let deadline = Deadline::after(USUAL_START_TIMEOUT / 9);
    supervised(deadline, move || observe::load_unit(unit.as_deref(), reply_deadline(deadline)))
        .ok()?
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
        is_a_glance: false,
    }
}
