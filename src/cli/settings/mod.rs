//! The guard's own options. Each is a flag, and a `KUBELET_GUARD_*` setting that the flag overrides.

mod files;
mod stored;

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{BoolishValueParser, PossibleValue, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use log::LevelFilter;

pub use self::stored::Stored;
use crate::checks;
use crate::checks::policy::FailOn;
use crate::facts::Mode;
use crate::model::kubelet::Version;
use crate::model::path::BytePath;
use crate::report::Format;

const CHECKS: &str = "What to check";
const REPAIRS: &str = "What to repair";
const OUTPUT: &str = "Output";
pub const KUBELET: &str = "The kubelet";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::Error,
            LogLevel::Warn => Self::Warn,
            LogLevel::Info => Self::Info,
            LogLevel::Debug => Self::Debug,
        }
    }
}

/// How the node is read.
#[derive(Args, Clone, Default)]
pub struct Source {
    /// The kubelet's systemd unit [default: the one that runs the guard, else the one in use]
    #[arg(long, value_name = "NAME", help_heading = KUBELET)]
    pub unit: Option<String>,
    /// The kubelet's version [default: ask its binary, if it matters]
    #[arg(long, value_name = "X.Y[.Z]", help_heading = KUBELET)]
    pub kubelet_version: Option<Version>,
    /// Give up after this long; 0 is never [default: 60, which `fix` by hand counts from its last progress; two thirds of a shorter start timeout; for the timer, 3600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = CHECKS)]
    pub timeout: Option<f64>,
    /// What to log on standard error; debug says what was read and why each mount went or stayed [default: info]
    #[arg(long, value_name = "LEVEL", help_heading = OUTPUT)]
    pub log: Option<LogLevel>,
}

#[derive(Args, Clone, Default)]
pub struct Options {
    /// The format of the report [default: text]
    #[arg(long, value_name = "FORMAT", help_heading = OUTPUT)]
    pub output: Option<Format>,
    /// Run only these checks
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = CheckId, hide_possible_values = true, help_heading = CHECKS)]
    pub only: Option<Vec<&'static str>>,
    /// Leave these checks out
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = CheckId, hide_possible_values = true, help_heading = CHECKS)]
    pub skip: Option<Vec<&'static str>>,
    /// Never unmount at or below this path; may be repeated
    #[arg(long, value_name = "PATH", value_parser = clap::builder::PathBufValueParser::new().try_map(absolute), value_hint = clap::ValueHint::AnyPath, help_heading = REPAIRS)]
    pub keep: Vec<BytePath>,
    /// Whether to repair [default: repair]
    #[arg(long, help_heading = REPAIRS)]
    pub mode: Option<Mode>,
    /// The mildest finding that makes the exit status 1 [default: error; before a kubelet, harm; for the timer, never]
    #[arg(long, value_name = "LEVEL", help_heading = OUTPUT)]
    pub fail_on: Option<FailOn>,
    /// Also unmount copies of whole cgroup hierarchies
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = REPAIRS)]
    pub unmount_copies: Option<bool>,
    /// Also create enforced reserved cgroups that are missing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = REPAIRS)]
    pub create_reserved: Option<bool>,
    /// How many identical mounts on one path make a stack [default: 16]
    #[arg(long, value_name = "LAYERS", value_parser = RangedU64ValueParser::<usize>::new().range(3..), help_heading = CHECKS)]
    pub stack_depth: Option<usize>,
    /// Also write the report as Prometheus metrics to this file, atomically
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
}

impl Options {
    /// Whether both select the same checks and the same kubelet.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        (&self.only, &self.skip, self.stack_depth) == (&other.only, &other.skip, other.stack_depth)
            && self.source.unit == other.source.unit
            && self.source.kubelet_version == other.source.kubelet_version
    }

    /// Takes from `weaker` what is not set here. Paths to keep add up.
    pub fn or(self, weaker: Self) -> Self {
        Self {
            output: self.output.or(weaker.output),
            only: self.only.or(weaker.only),
            skip: self.skip.or(weaker.skip),
            keep: [self.keep, weaker.keep].concat(),
            mode: self.mode.or(weaker.mode),
            fail_on: self.fail_on.or(weaker.fail_on),
            unmount_copies: self.unmount_copies.or(weaker.unmount_copies),
            create_reserved: self.create_reserved.or(weaker.create_reserved),
            stack_depth: self.stack_depth.or(weaker.stack_depth),
            metrics_file: self.metrics_file.or(weaker.metrics_file),
            source: Source {
                unit: self.source.unit.or(weaker.source.unit),
                kubelet_version: self.source.kubelet_version.or(weaker.source.kubelet_version),
                timeout: self.source.timeout.or(weaker.source.timeout),
                log: self.source.log.or(weaker.source.log),
            },
        }
    }
}

/// The settings that `watch` alone reads.
#[derive(Args, Clone, Default)]
pub struct WatchOptions {
    /// Take a full look this often, whether or not a mount has changed [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = RangedU64ValueParser::<u64>::new().range(1..=86_400))]
    pub interval: Option<u64>,
    /// Serve Prometheus metrics on this IP address and port; :PORT is every IPv4 address
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Restart the kubelet's unit if only its hook may collapse a stack and `check` passes; at most once an hour
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub restart_kubelet: Option<bool>,
}

impl WatchOptions {
    /// Takes from `weaker` what is not set here.
    pub fn or(self, weaker: Self) -> Self {
        Self {
            interval: self.interval.or(weaker.interval),
            listen: self.listen.or(weaker.listen),
            restart_kubelet: self.restart_kubelet.or(weaker.restart_kubelet),
        }
    }
}

/// Suggests a check for a mistyped id, and gives the shells' completions the list.
#[derive(Clone)]
pub struct CheckId;

impl TypedValueParser for CheckId {
    type Value = &'static str;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        (|id: &str| checks::find(id.trim()).map(|check| check.id)).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(checks::ALL.iter().map(|check| PossibleValue::new(check.id))))
    }
}

/// Takes any text, and gives the completions the same list.
#[derive(Clone)]
pub struct CheckOrText;

impl TypedValueParser for CheckOrText {
    type Value = String;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        Ok(value.to_string_lossy().into())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        CheckId.possible_values()
    }
}

fn seconds(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|seconds| (0.0..=1e9).contains(seconds))
        .context("expected a number of seconds")
}

fn address(text: &str) -> Result<SocketAddr> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}")
        .parse()
        .ok()
        .context("expected an IP address and a port, such as 127.0.0.1:9847")
}

fn absolute(path: PathBuf) -> Result<BytePath> {
    let cleaned = BytePath::cleaned(&*BytePath::from_path(&path));
    path.is_absolute().then_some(cleaned).context("expected an absolute path")
}
