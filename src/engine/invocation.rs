//! Everything that one run of `check`, `fix`, `exec` or `snapshot`, or one pass of `watch`, has been asked to do.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

use crate::checks::policy::Policy;
use crate::facts::Role;
use crate::history::Actor;
use crate::observe::KubeletSource;
use crate::os::deadline::Deadline;
use crate::repair::verdict::VerdictFile;
use crate::report::{FailOn, Format};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Mode {
    /// Do nothing
    Off,
    /// Change nothing, and never hold the kubelet back
    Report,
    Repair,
}

pub struct Invocation {
    pub role: Role,
    /// For the history.
    pub actor: Actor,
    pub mode: Mode,
    /// It is `fix` or `exec`.
    pub wants_repairs: bool,
    pub kubelet: KubeletSource,
    pub policy: Policy,
    /// For looking and repairing.
    pub deadline: Deadline,
    /// For each step after that: the report, the verdict and the link.
    pub step_timeout: Duration,
    /// Each names the file, the line and the cause.
    pub settings_errors: Vec<String>,
    pub fail_on: FailOn,
    pub verdict_file: Option<VerdictFile>,
    pub output: Output,
}

pub struct Output {
    pub format: Format,
    /// Standard output is the kubelet's.
    pub text_to_stderr: bool,
    pub metrics_file: Option<PathBuf>,
    /// A flag asked for the metrics. The node's own file is not every user's to write.
    pub insists_on_metrics: bool,
}

impl Invocation {
    pub fn repairs(&self) -> bool {
        self.wants_repairs && self.mode == Mode::Repair
    }

    pub fn has_metrics(&self) -> bool {
        self.actor == Actor::Watch
            || self.output.format == Format::Prometheus
            || self.output.metrics_file.is_some()
    }
}
