//! `KUBELET_GUARD_*` in the settings files and the environment.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use super::files::{self, SettingsFile};
use super::{Options, WatchOptions};
use crate::checks::guard;
use crate::facts::Mode;
use crate::model::path::BytePath;
use crate::model::systemd::env_file;
use crate::plan::Finding;

const PREFIX: &str = "KUBELET_GUARD_";

const KEEP: &str = "KEEP";
/// Read by the packages' scripts alone.
const DAEMON_RELOAD: &str = "DAEMON_RELOAD";

/// No value of these settings limits or steers a repair. An invalid value of any other may have.
const HARMLESS_IF_INVALID: &[&str] = &[
    "CREATE_RESERVED",
    "FAIL_ON",
    "INTERVAL",
    "LISTEN",
    "LOG",
    "METRICS_FILE",
    "OUTPUT",
    "RESTART_KUBELET",
    "TIMEOUT",
    "UNMOUNT_COPIES",
];

/// Assignments in rising precedence. Those that a later one has replaced are left out.
#[derive(Clone, Default)]
pub struct Stored(Vec<Assignment>);

#[derive(Clone)]
struct Assignment {
    /// Without the prefix. Empty for a line or a file that could not be read.
    name: String,
    /// The error names the file, the line and the cause.
    value: Result<Flags, Arc<anyhow::Error>>,
}

/// A setting is parsed as the flag of the same name, so the two cannot drift apart.
#[derive(Clone, Default, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    watching: WatchOptions,
}

impl Stored {
    /// The node's settings, which the hook reads.
    pub fn from_files() -> Self {
        let mut stored = Self::default();
        for SettingsFile { path, text } in files::read_all() {
            let path = BytePath::from_path(path).to_string();
            match text {
                Ok(text) => stored.add_file(&path, &text),
                Err(error) => stored.add_unreadable(anyhow!("{path}: {error}")),
            }
        }
        stored
    }

    /// Adds this process's environment, which overrides the files.
    pub fn with_environment(mut self) -> Self {
        for (name, value) in env::vars_os() {
            if let Some(name) = name.to_string_lossy().strip_prefix(PREFIX)
                && !value.is_empty()
                && !is_of_a_service(name)
            {
                self.add(name, "the environment", &value.into_vec());
            }
        }
        self
    }

    pub fn options(&self) -> Options {
        self.valid().fold(Options::default(), |weaker, flags| flags.options.clone().or(weaker))
    }

    pub fn watch_options(&self) -> WatchOptions {
        let none = WatchOptions::default();
        self.valid().fold(none, |weaker, flags| flags.watching.clone().or(weaker))
    }

    /// The mode in which a run acts, given the one that a flag or a valid setting chooses.
    pub fn limit(&self, chosen: Option<Mode>) -> Mode {
        let may_repair = !self.0.iter().any(Assignment::forbids_repairs);
        chosen.unwrap_or_default().min(if may_repair { Mode::Repair } else { Mode::Report })
    }

    pub fn mode(&self) -> Mode {
        self.limit(self.options().mode)
    }

    /// A finding for each invalid setting.
    pub fn findings(&self) -> Vec<Finding> {
        let finding = |assignment: &Assignment| {
            let error = assignment.value.as_ref().err()?;
            let finding = Finding::unknown(
                guard::INVALID_SETTING,
                format!("the guard's settings are invalid: {error:#}"),
            );
            Some(finding.remedy(match assignment.forbids_repairs() {
                true => "It may have been meant to limit repairs, so nothing is repaired until it is fixed.",
                false => "That one setting is ignored until it is fixed.",
            }))
        };
        self.0.iter().filter_map(finding).collect()
    }

    fn valid(&self) -> impl Iterator<Item = &Flags> {
        self.0.iter().filter_map(|assignment| assignment.value.as_ref().ok())
    }

    /// A valid value replaces the earlier ones, except that paths to keep add up.
    fn add(&mut self, name: &str, origin: &str, value: &[u8]) {
        let value = parse(name, value)
            .map_err(|cause| Arc::new(cause.context(format!("{origin}: {PREFIX}{name}"))));
        if value.is_ok() && name != KEEP {
            self.0.retain(|earlier| earlier.name != name);
        }
        self.0.push(Assignment { name: name.into(), value });
    }

    fn add_unreadable(&mut self, error: anyhow::Error) {
        self.0.push(Assignment { name: String::new(), value: Err(error.into()) });
    }

    fn add_file(&mut self, file: &str, text: &[u8]) {
        for line in env_file::parse(text, None) {
            let origin = format!("{file}, line {}", line.number);
            let name = line.name.strip_prefix(b"export ").unwrap_or(&line.name).trim_ascii();
            match (BytePath::new(name).to_string().strip_prefix(PREFIX), line.value) {
                _ if line.has_open_quote => {
                    self.add_unreadable(anyhow!("{origin}: a quote is not closed"))
                }
                // Files in /etc/default are written as for a shell, which allows a comment here.
                (Some(name), Some(mut value)) => {
                    value.truncate(line.length_before_comment);
                    self.add(name, &origin, &value);
                }
                _ => self.add_unreadable(anyhow!("{origin}: expected {PREFIX}NAME=VALUE")),
            }
        }
    }
}

impl Assignment {
    fn forbids_repairs(&self) -> bool {
        self.value.is_err() && !HARMLESS_IF_INVALID.contains(&&*self.name)
    }
}

/// Kubernetes gives each pod such variables for a Service called `kubelet-guard` or `kubelet-guard-*`:
/// `SERVICE_HOST`, `SERVICE_PORT_METRICS`, `METRICS_PORT_9847_TCP_ADDR`. No setting has these words.
fn is_of_a_service(name: &str) -> bool {
    name.ends_with("SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

fn parse(name: &str, value: &[u8]) -> Result<Flags> {
    if name == DAEMON_RELOAD || value.is_empty() {
        return Ok(Flags::default());
    }
    let flag = format!("--{}=", name.to_lowercase().replace('_', "-"));
    let values = if name == KEEP { paths(value) } else { vec![value] };
    let arguments =
        values.into_iter().map(|value| OsString::from_vec([flag.as_bytes(), value].concat()));
    Flags::try_parse_from(arguments).map_err(|error| {
        match (error.kind(), error.get(ContextKind::ValidValue), error.source()) {
            (ErrorKind::UnknownArgument, ..) => anyhow!("there is no such setting"),
            (_, Some(valid), _) => anyhow!("expected one of {valid}"),
            (_, _, Some(cause)) => anyhow!("{cause}"),
            (kind, ..) => anyhow!("{kind}"),
        }
    })
}

/// Paths can hold commas and colons, so only a separator before a slash starts a new one.
fn paths(mut list: &[u8]) -> Vec<&[u8]> {
    let is_separator = |byte: &u8| b":,".contains(byte) || byte.is_ascii_whitespace();
    let mut paths = Vec::new();
    while let Some(end) = list.windows(2).position(|pair| is_separator(&pair[0]) && pair[1] == b'/')
    {
        let padding = list[..end].iter().rev().take_while(|byte| is_separator(byte)).count();
        paths.push(&list[..end - padding]);
        list = &list[end + 1..];
    }
    paths.push(list);
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_to_keep_split_however_they_are_listed() {
        let keep = parse("KEEP", b"/a:/cpu,cpuacct, /b c\n/d/").unwrap().options.keep;
        assert_eq!(keep, ["/a", "/cpu,cpuacct", "/b c", "/d"].map(BytePath::new));
    }

    #[test]
    fn only_an_unquoted_hash_after_a_blank_starts_a_comment() {
        for (text, expected) in
            [("a # b", "a"), ("'a' # b", "a"), ("'a #b' #c", "a #b"), ("a#b", "a#b"), (" # b", "")]
        {
            let mut stored = Stored::default();
            stored.add_file("", format!("{PREFIX}UNIT={text}").as_bytes());
            assert_eq!(stored.options().source.unit.unwrap_or_default(), expected, "{text}");
        }
    }

    #[test]
    fn an_invalid_value_leaves_the_last_valid_one_in_force() {
        let mut stored = Stored::default();
        stored.add("MODE", "", b"off");
        stored.add("MODE", "", b"of");
        assert_eq!((stored.mode(), stored.findings().len()), (Mode::Off, 1));
        stored.add("MODE", "", b"repair");
        assert_eq!((stored.mode(), stored.findings().len()), (Mode::Repair, 0));
    }

    #[test]
    fn a_bad_setting_gives_its_cause() {
        let cause = |name, value: &str| parse(name, value.as_bytes()).err().unwrap().to_string();
        assert_eq!(cause("MODE", "repiar"), "expected one of off, report, repair");
        assert_eq!(cause("MOED", "off"), "there is no such setting");
        assert!(cause("SKIP", "mount-stak").contains("did you mean mount-stack?"));
    }
}
