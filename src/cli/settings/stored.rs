//! `KUBELET_GUARD_*` in the settings files and the environment.

use std::error::Error;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;
use std::{env, io};

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use super::{Options, WatchOptions};
use crate::engine::invocation::Mode;
use crate::engine::supervise::supervised;
use crate::model::path::BytePath;
use crate::model::systemd::env_file;
use crate::os::deadline::Deadline;
use crate::os::files;

/// The later one wins, and the environment over both.
const FILES: [&str; 2] = ["/etc/default/kubelet-guard", "/etc/sysconfig/kubelet-guard"];
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const PREFIX: &str = "KUBELET_GUARD_";

const KEEP: &str = "KEEP";
/// Read by the packages' scripts alone.
const DAEMON_RELOAD: &str = "DAEMON_RELOAD";

#[derive(Default)]
pub struct Stored {
    pub options: Options,
    pub watching: WatchOptions,
    /// Each names the file, the line and the cause.
    pub errors: Vec<String>,
}

/// A setting is parsed as the flag of the same name, so the two cannot drift apart.
#[derive(Default, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    watching: WatchOptions,
}

/// In rising precedence: each name without the prefix, where it was set, and its value.
#[derive(Default)]
struct Assignments(Vec<(String, String, Vec<u8>)>);

impl Assignments {
    /// It replaces an earlier one, except that paths to keep add up.
    fn set(&mut self, name: &str, origin: String, value: Vec<u8>) {
        self.0.retain(|(earlier, ..)| earlier != name || name == KEEP);
        self.0.push((name.into(), origin, value));
    }
}

impl Stored {
    pub fn load() -> Self {
        Self::load_from(&FILES, env::vars_os().collect())
    }

    /// For a saved table or a snapshot, on which this node's files have no bearing.
    pub fn from_environment() -> Self {
        Self::load_from(&[], env::vars_os().collect())
    }

    /// What the hook reads, which lacks this process's environment.
    pub fn from_files() -> Self {
        Self::load_from(&FILES, Vec::new())
    }

    /// The mode in force. Settings that cannot be read may have forbidden a repair.
    pub fn mode(&self, flag: Option<Mode>) -> Mode {
        match flag.or(self.options.mode).unwrap_or(Mode::Repair) {
            Mode::Repair if !self.errors.is_empty() => Mode::Report,
            mode => mode,
        }
    }

    fn load_from(files: &[&'static str], environment: Vec<(OsString, OsString)>) -> Self {
        let mut stored = Self::default();
        let mut assignments = Assignments::default();
        for &file in files {
            match read(file) {
                Ok(text) => stored.read_file(file, &text, &mut assignments),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => stored.errors.push(format!("{file}: {error}")),
            }
        }
        for (name, value) in environment {
            if let Some(name) = name
                .to_string_lossy()
                .strip_prefix(PREFIX)
                .filter(|it| !value.is_empty() && !is_of_a_service(it))
            {
                assignments.set(name, "the environment".into(), value.into_vec());
            }
        }
        for (name, origin, value) in assignments.0 {
            match parse(&name, &value) {
                Ok(flags) => {
                    stored.options = flags.options.or(stored.options);
                    stored.watching = flags.watching.or(stored.watching);
                }
                Err(cause) => stored.errors.push(format!("{origin}: {PREFIX}{name}: {cause}")),
            }
        }
        stored
    }

    fn read_file(&mut self, file: &str, text: &[u8], assignments: &mut Assignments) {
        for line in env_file::parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), None)
        {
            let origin = format!("{file}, line {}", line.number);
            let name = BytePath::new(
                line.name.strip_prefix(b"export ").unwrap_or(&line.name).trim_ascii(),
            )
            .to_string();
            match (name.strip_prefix(PREFIX), line.value) {
                _ if line.has_open_quote => {
                    self.errors.push(format!("{origin}: a quote is not closed"))
                }
                (Some(name), Some(mut value)) => {
                    // Files in /etc/default are written as for a shell, which allows a comment here.
                    value.truncate(line.length_before_comment);
                    assignments.set(name, origin, value);
                }
                _ => self.errors.push(format!("{origin}: expected {PREFIX}NAME=VALUE")),
            }
        }
    }
}

/// Kubernetes gives each pod such variables for a Service called `kubelet-guard` or `kubelet-guard-*`:
/// `SERVICE_HOST`, `SERVICE_PORT_METRICS`, `METRICS_PORT_9847_TCP_ADDR`. No setting has these words.
fn is_of_a_service(name: &str) -> bool {
    name.ends_with("SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

/// The file may be on a filesystem that hangs.
fn read(file: &'static str) -> io::Result<Vec<u8>> {
    let outcome = supervised(Deadline::after(READ_TIMEOUT), move || files::read_small(file));
    outcome.unwrap_or_else(|_| Err(io::Error::other("it could not be read in time")))
}

fn parse(name: &str, value: &[u8]) -> Result<Flags, String> {
    if name == DAEMON_RELOAD || value.is_empty() {
        return Ok(Flags::default());
    }
    let flag = format!("--{}=", name.to_lowercase().replace('_', "-"));
    let values = if name == KEEP { paths(value) } else { vec![value] };
    let arguments =
        values.into_iter().map(|value| OsString::from_vec([flag.as_bytes(), value].concat()));
    Flags::try_parse_from(arguments).map_err(|error| {
        match (error.kind(), error.get(ContextKind::ValidValue), error.source()) {
            (ErrorKind::UnknownArgument, ..) => "there is no such setting".into(),
            (_, Some(valid), _) => format!("expected one of {valid}"),
            (_, _, Some(cause)) => cause.to_string(),
            (kind, ..) => kind.to_string(),
        }
    })
}

/// Paths can hold commas and colons, so only a separator before a slash starts a new one.
fn paths(mut list: &[u8]) -> Vec<&[u8]> {
    let is_separator = |byte: &u8| b":,".contains(byte) || byte.is_ascii_whitespace();
    let mut paths = Vec::new();
    while let Some(end) = list.windows(2).position(|pair| is_separator(&pair[0]) && pair[1] == b'/')
    {
        let padding = list[..end].iter().rev().take_while(|it| is_separator(it)).count();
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
            let mut assignments = Assignments::default();
            Stored::default().read_file(
                "",
                format!("{PREFIX}A={text}").as_bytes(),
                &mut assignments,
            );
            assert_eq!(assignments.0[0].2, expected.as_bytes(), "{text}");
        }
    }

    #[test]
    fn a_bad_setting_gives_its_cause() {
        let cause = |name, value: &str| parse(name, value.as_bytes()).err().unwrap();
        assert_eq!(cause("MODE", "repiar"), "expected one of off, report, repair");
        assert_eq!(cause("MOED", "off"), "there is no such setting");
        assert!(cause("SKIP", "mount-stak").contains("did you mean mount-stack?"));
    }
}
