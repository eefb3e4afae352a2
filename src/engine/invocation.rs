//! All that one run of `check`, `fix`, `exec` or `snapshot`, or one pass of `watch`, is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use crate::checks::policy::Policy;
use crate::facts::{Caller, Mode, RunKind};
use crate::observe::KubeletSource;
use crate::os::deadline::Deadline;
use crate::plan::Finding;
use crate::repair::verdict::VerdictFile;
use crate::report::Format;

pub struct Invocation {
    pub run: RunKind,
    pub mode: Mode,
    /// The mode in which the settings have the hook run.
    pub hook_mode: Mode,
    pub kubelet: KubeletSource,
    /// `--kubelet-binary` or `--kubelet-arg` is given, so a trial without an answer fails the run.
    pub asks_what_if: bool,
    /// `check --reboot`.
    pub is_for_a_reboot: bool,
    pub policy: Policy,
    /// When looking and repairing must have ended.
    pub deadline: Deadline,
    /// How long each later step may take: writing the report, the verdict and the link.
    pub step_timeout: Duration,
    pub invalid_settings: Vec<Finding>,
    pub verdict_file: Option<VerdictFile>,
    pub output: Output,
}

pub struct Output {
    pub format: Format,
    /// Standard output is the kubelet's.
    pub text_to_stderr: bool,
    pub metrics_file: Option<MetricsFile>,
}

pub enum MetricsFile {
    /// A flag names the file, so it gets whatever this run finds.
    Named(PathBuf),
    /// The settings name the file, and alerts rest on it.
    OfTheNode(PathBuf),
}

impl Invocation {
    pub fn has_metrics(&self) -> bool {
        self.run.caller == Caller::Watch
            || self.output.format == Format::Prometheus
            || self.output.metrics_file.is_some()
    }
}
