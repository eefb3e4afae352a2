//! The settings of a service that decide whether, and how, its program is started.

use serde::{Deserialize, Serialize};

use super::syntax::{self, Environment, Word};
use crate::model::path::contains;

/// The directories that systemd makes for a service: the setting, their parent and their variable.
pub const OWN_DIRECTORIES: [(&str, &str, &str); 5] = [
    ("RuntimeDirectory", "/run", "RUNTIME_DIRECTORY"),
    ("StateDirectory", "/var/lib", "STATE_DIRECTORY"),
    ("CacheDirectory", "/var/cache", "CACHE_DIRECTORY"),
    ("LogsDirectory", "/var/log", "LOGS_DIRECTORY"),
    ("ConfigurationDirectory", "/etc", "CONFIGURATION_DIRECTORY"),
];

/// The settings that put other files in a service's view.
pub const MOUNTS: [&str; 4] = ["RootDirectory", "RootImage", "BindPaths", "BindReadOnlyPaths"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// The words of ExecStart=, with its prefixes and variables.
    pub exec_start: Vec<Word>,
    /// The other commands, each kind in its order.
    pub commands: Vec<Exec>,
    pub environment: Environment,
    /// Patterns, in the order in which they are read.
    pub environment_files: Vec<Named>,
    pub working_directory: Named,
    /// Absolute paths, each with its setting among `OWN_DIRECTORIES`.
    pub directories: Vec<(&'static str, Word)>,
    /// The mount points, each with its setting among `MOUNTS`.
    pub mounts: Vec<(&'static str, Word)>,
    /// LoadCredential=: each name, and the file from which systemd copies it.
    pub credentials: Vec<(Word, Word)>,
    /// The paths that a condition or an assertion wants to exist, each with its setting.
    pub conditions: Vec<(String, Word)>,
    /// ExecSearchPath=
    pub search_path: Vec<Word>,
    /// The units without which it is not started.
    pub requires: Vec<String>,
    pub wants: Vec<String>,
    /// ExecStart= was given again without an empty one before it.
    pub has_two_commands: bool,
    pub is_oneshot: bool,
}

/// Why systemd has no unit that it could start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoadFault {
    Masked,
    Missing,
    Invalid,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Named {
    pub path: Word,
    /// It is written with `-`.
    pub may_be_missing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exec {
    pub phase: Phase,
    /// The program and its arguments, without prefixes.
    pub words: Vec<Word>,
    /// It is written with `-`.
    pub may_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Condition,
    StartPre,
    StartPost,
    StopPost,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Condition, Self::StartPre, Self::StartPost, Self::StopPost];

    pub fn setting(self) -> &'static str {
        match self {
            Self::Condition => "ExecCondition",
            Self::StartPre => "ExecStartPre",
            Self::StartPost => "ExecStartPost",
            Self::StopPost => "ExecStopPost",
        }
    }
}

impl Exec {
    pub fn is_the_guards(&self) -> bool {
        self.words.iter().any(|word| contains(word, "kubelet-guard"))
    }
}

impl Named {
    fn parse(value: &[u8]) -> Self {
        let rest = value.strip_prefix(b"-");
        Self { path: rest.unwrap_or(value).into(), may_be_missing: rest.is_some() }
    }
}

impl Service {
    /// Applies a unit file or a drop-in of the unit called `name`.
    pub fn apply(&mut self, name: &str, file: &[u8]) {
        let mut section = Word::new();
        for line in logical_lines(file) {
            if line.starts_with(b"[") {
                section = line;
            } else if let Some(equals) = memchr::memchr(b'=', &line) {
                let key = String::from_utf8_lossy(line[..equals].trim_ascii());
                let value = syntax::resolve_specifiers(line[equals + 1..].trim_ascii(), name);
                match &section[..] {
                    b"[Service]" => self.set(&key, &value),
                    b"[Unit]" => self.set_of_unit(&key, &value),
                    _ => {}
                }
            }
        }
    }

    /// An empty value empties a list.
    fn set(&mut self, key: &str, value: &[u8]) {
        let (words, is_reset) = (syntax::split(value), value.is_empty());
        match key {
            "ExecStart" => {
                self.has_two_commands = !is_reset && !self.exec_start.is_empty();
                self.exec_start = words;
            }
            "Type" => self.is_oneshot = value == b"oneshot",
            "Environment" if is_reset => self.environment.clear(),
            "Environment" => self.environment.extend(syntax::variables(words)),
            "EnvironmentFile" if is_reset => self.environment_files.clear(),
            "EnvironmentFile" => self.environment_files.push(Named::parse(value)),
            "WorkingDirectory" => self.working_directory = Named::parse(value),
            "ExecSearchPath" if is_reset => self.search_path.clear(),
            "ExecSearchPath" => self.search_path.extend(fields(value).map(Word::from)),
            "LoadCredential" if is_reset => self.credentials.clear(),
            "LoadCredential" => {
                let mut fields = fields(value).map(Word::from);
                self.credentials.extend(fields.next().zip(fields.next()));
            }
            _ => self.set_by_table(key, words),
        }
    }

    fn set_by_table(&mut self, key: &str, words: Vec<Word>) {
        if let Some(phase) = Phase::ALL.into_iter().find(|phase| phase.setting() == key) {
            match without_prefixes(&words) {
                Some((prefixes, words)) => {
                    self.commands.push(Exec { phase, words, may_fail: prefixes.contains(&b'-') });
                }
                None => self.commands.retain(|command| command.phase != phase),
            }
        } else if let Some((setting, ..)) = OWN_DIRECTORIES.iter().find(|own| own.0 == key) {
            self.directories.retain(|(other, _)| other != setting || !words.is_empty());
            self.add_directories(setting, words.iter().flat_map(|word| fields(word)));
        } else if let Some(setting) = MOUNTS.into_iter().find(|setting| *setting == key) {
            self.mounts.retain(|(other, _)| *other != setting || !words.is_empty());
            // A bind is written SOURCE[:DESTINATION[:OPTIONS]].
            let points = words.iter().filter_map(|word| fields(word).take(2).last());
            points.for_each(|point| self.add_mount(setting, &Named::parse(point).path));
        }
    }

    /// Dependencies cannot be reset.
    fn set_of_unit(&mut self, key: &str, value: &[u8]) {
        let units = String::from_utf8_lossy(value);
        let units = units.split_whitespace().map(str::to_owned);
        match key {
            "Requires" | "Requisite" | "BindsTo" => self.requires.extend(units),
            "Wants" => self.wants.extend(units),
            _ if value.is_empty() => {
                let kind = ["Condition", "Assert"].into_iter().find(|kind| key.starts_with(kind));
                self.conditions
                    .retain(|(other, _)| kind.is_none_or(|kind| !other.starts_with(kind)));
            }
            _ => self.add_condition(key, value),
        }
    }

    pub fn add_directories<'a>(&mut self, setting: &str, names: impl Iterator<Item = &'a [u8]>) {
        if let Some(&(setting, parent, _)) = OWN_DIRECTORIES.iter().find(|own| own.0 == setting) {
            let paths = names.map(|name| [parent.as_bytes(), b"/", name].concat());
            self.directories.extend(paths.map(|path| (setting, path)));
        }
    }

    pub fn add_mount(&mut self, setting: &'static str, path: &[u8]) {
        self.mounts.push((setting, if setting.starts_with("Root") { b"/" } else { path }.into()));
    }

    /// A value that starts with `!` or `|` may well name a path that is missing.
    pub fn add_condition(&mut self, setting: &str, value: &[u8]) {
        const ON_A_PATH: &[&str] =
            &["PathExists", "PathIsDirectory", "FileNotEmpty", "FileIsExecutable"];
        let test = setting.strip_prefix("Condition").or(setting.strip_prefix("Assert"));
        if test.is_some_and(|test| ON_A_PATH.contains(&test)) && value.starts_with(b"/") {
            self.conditions.push((setting.into(), value.into()));
        }
    }

    /// Whether systemd refuses it for its number of commands.
    pub fn is_invalid(&self) -> bool {
        !self.is_oneshot && (self.has_two_commands || self.exec_start.is_empty())
    }

    pub fn commands_of(&self, phase: Phase) -> impl Iterator<Item = &Exec> {
        self.commands.iter().filter(move |command| command.phase == phase)
    }

    /// The program and its arguments, given the environment that the service gets.
    pub fn command(&self, environment: &Environment) -> Option<Vec<Word>> {
        let (prefixes, mut words) = without_prefixes(&self.exec_start)?;
        if !prefixes.contains(&b':') {
            let arguments = words.split_off(1);
            words.extend(syntax::expand(&arguments, environment));
        }
        Some(words)
    }

    /// The variables in which systemd names what it makes for the unit called `name`.
    pub fn own_variables(&self, name: &str) -> Environment {
        let mut variables = Environment::new();
        for (setting, _, variable) in OWN_DIRECTORIES {
            let own = self.directories.iter().filter(|(other, _)| *other == setting);
            let paths: Vec<_> = own.map(|(_, path)| &path[..]).collect();
            variables.extend((!paths.is_empty()).then(|| (variable.into(), paths.join(&b':'))));
        }
        // Several settings give a unit credentials, and some of them hold the secret itself.
        const CREDENTIALS: &str = "CREDENTIALS_DIRECTORY";
        if self.exec_start.iter().any(|word| contains(word, CREDENTIALS)) {
            variables.insert(CREDENTIALS.into(), credentials_directory(name).into());
        }
        variables
    }
}

pub fn credentials_directory(unit: &str) -> String {
    format!("/run/credentials/{unit}")
}

fn fields(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b':')
}

/// A command's prefixes, and its program and arguments. After `@`, the second word is only a name.
fn without_prefixes(words: &[Word]) -> Option<(&[u8], Vec<Word>)> {
    let (first, arguments) = words.split_first()?;
    let (prefixes, program) =
        first.split_at(first.iter().take_while(|byte| b"@-:+!".contains(byte)).count());
    let arguments = arguments.get(usize::from(prefixes.contains(&b'@'))..)?;
    Some((prefixes, [&[program.to_vec()], arguments].concat()))
}

/// Lines without comments, with continued ones joined.
fn logical_lines(file: &[u8]) -> Vec<Word> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut lines = vec![Word::new()];
    for line in file.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let (Some(current), false) = (lines.last_mut(), matches!(line, [b'#' | b';', ..])) else {
            continue;
        };
        if syntax::is_continued(line) {
            current.extend(&line[..line.len() - 1]);
            current.push(b' ');
        } else {
            current.extend(line);
            lines.push(Word::new());
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(files: &[&str]) -> Vec<String> {
        let mut service = Service::default();
        files.iter().for_each(|file| service.apply("kubelet@a.service", file.as_bytes()));
        let words = service.command(&service.environment).unwrap();
        words.into_iter().map(|word| String::from_utf8(word).unwrap()).collect()
    }

    #[test]
    fn a_drop_in_replaces_the_command() {
        let drop_in = "[Service]\nEnvironment=\"A=--a --b\" B=x\nExecStart=\nExecStart=/k $A ${B}\n\
                       [Install]\nExecStart=/other";
        assert_eq!(command(&["[Service]\nExecStart=/old", drop_in]), ["/k", "--a", "--b", "x"]);
    }

    #[test]
    fn a_second_command_needs_an_empty_one_before_it() {
        let has_two = |file: &str| {
            let mut service = Service::default();
            service.apply("kubelet.service", format!("[Service]\nExecStart=/a\n{file}").as_bytes());
            service.is_invalid()
        };
        assert!(has_two("ExecStart=/b") && !has_two("ExecStart=/b\nExecStart=\nExecStart=/c"));
    }

    #[test]
    fn a_hand_written_unit_continues_past_comments() {
        let unit = "[Service]\r\nExecStart = -@/k name \\\r\n  # --old \\\r\n  --root-dir=%S/%i \\\r\n --x=5%%\r\n";
        assert_eq!(command(&[unit]), ["/k", "--root-dir=/var/lib/a", "--x=5%"]);
    }
}
