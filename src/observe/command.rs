//! A command line that leads to a kubelet, with what it is run in.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::launchers::WhatIf;
use crate::clients::systemd::manager::Loaded;
use crate::model::kubelet::flags;
use crate::model::path::BytePath;
use crate::model::systemd::syntax::Environment;
use crate::model::systemd::unit::credentials_directory;
use crate::os::{link, process, reach};

#[derive(Clone, Default)]
pub struct CommandLine {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    pub working_directory: PathBuf,
    pub environment_files: Vec<PathBuf>,
    /// The service whose start runs it.
    pub start: Option<Arc<Loaded>>,
    /// Where the command line was found, in words for people.
    pub origin: String,
    pub unit: Option<String>,
    /// The operator typed it, and so vouches for a script that is called `kubelet`.
    pub is_given: bool,
    /// The process has replaced its arguments with a title, as k3s does.
    pub is_a_title: bool,
    /// What the operator has changed in it. A binary that is named so counts as a kubelet.
    pub what_if: WhatIf,
    /// The link will be first on its PATH.
    pub gets_link: bool,
}

impl CommandLine {
    /// What followed `--`. Flags alone stand for the `kubelet` on PATH.
    pub fn given(words: &[OsString]) -> Self {
        let command = Self {
            environment: env::vars_os()
                .map(|(name, value)| (name.into_vec(), value.into_vec()))
                .collect(),
            origin: "the guard's arguments".into(),
            is_given: true,
            gets_link: link::leads(&process::search_path()),
            ..Self::default()
        };
        command.running(words)
    }

    /// A copy that runs `words`, in the same environment.
    pub fn running(self, words: &[OsString]) -> Self {
        let (program, arguments) = match words {
            [program, arguments @ ..] if !program.as_bytes().starts_with(b"-") => {
                (program.into(), arguments)
            }
            _ => ("kubelet".into(), words),
        };
        Self { program, arguments: arguments.to_vec(), ..self }
    }

    pub fn program(&self) -> BytePath {
        BytePath::from_path(&self.program)
    }

    pub fn is_called(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.program.ends_with(name))
    }

    pub fn is_of_unit(&self, names: &[&str]) -> bool {
        self.unit.as_deref().is_some_and(|unit| names.contains(&unit))
    }

    pub fn has_argument(&self, word: &str) -> bool {
        self.arguments.iter().any(|argument| argument == word)
    }

    /// Each value of the flag, from `NAME=VALUE` or `NAME VALUE`.
    pub fn values_of<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a OsStr> {
        self.arguments.iter().enumerate().filter_map(move |(position, word)| {
            let rest = names.iter().find_map(|name| {
                word.as_bytes()
                    .strip_prefix(name.as_bytes())
                    .filter(|rest| matches!(rest, [] | [b'=', ..]))
            });
            match rest? {
                [] => self.arguments.get(position + 1).map(OsString::as_os_str),
                [_, value @ ..] => Some(OsStr::from_bytes(value)),
            }
        })
    }

    /// Whether an ExecStartPre= that is still to run names the file, by its name or by a pattern.
    pub fn is_prepared_by_the_unit(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let commands = self.start.iter().flat_map(|start| start.commands_to_come());
        let words =
            commands.flat_map(|command| &command.words).flat_map(|word| str::from_utf8(word));
        let words = words.flat_map(|word| word.split([' ', ';', '"', '\'']));
        let mut names =
            words.filter_map(|word| word.rsplit('/').next()).filter(|name| name.contains("_state"));
        names.any(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(&name)))
    }

    /// The last value of a kubelet's flag, which may be spelt with `_` for `-`.
    pub fn kubelet_flag(&self, name: &str) -> Option<&OsStr> {
        let position =
            self.arguments.iter().rposition(|word| flag_name(word).as_deref() == Some(name))?;
        match self.arguments[position].as_bytes().get(name.len() + 1..) {
            Some(attached) => Some(OsStr::from_bytes(attached)),
            None => Some(self.arguments.get(position + 1).map_or(OsStr::new(""), |next| next)),
        }
    }

    /// The value of a kubelet's flag that needs none, and so takes one only after `=`.
    pub fn kubelet_switch(&self, name: &str) -> Option<bool> {
        let word = self.arguments.iter().rfind(|word| flag_name(word).as_deref() == Some(name))?;
        word.to_str()?.split_once('=').map_or(Some(true), |(_, value)| flags::boolean(value))
    }

    /// The path that a kubelet's flag names.
    pub fn kubelet_path(&self, name: &str) -> Option<PathBuf> {
        let value = self.kubelet_flag(name).filter(|value| !value.is_empty())?;
        Some(self.absolute(value))
    }

    /// `path` as the program would find it.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let directory = path::absolute(Path::new(".").join(&self.working_directory));
        directory.unwrap_or("/".into()).join(path)
    }

    /// The file whose content the program will find at `path`. systemd copies credentials at each start.
    pub fn source_of(&self, path: &Path) -> PathBuf {
        let source = self.start.as_ref().and_then(|start| {
            let name = path.strip_prefix(credentials_directory(&start.unit.name)).ok()?;
            let mut credentials = start.service.credentials.iter();
            let (_, source) = credentials.rfind(|(own, _)| own == name.as_os_str().as_bytes())?;
            Some(Path::new(OsStr::from_bytes(source))).filter(|source| source.is_absolute())
        });
        source.unwrap_or(path).into()
    }

    /// The directories that systemd makes for it at each start.
    pub fn own_directories(&self) -> impl Iterator<Item = &Path> {
        let directories = self.start.iter().flat_map(|start| &start.service.directories);
        directories.map(|(_, path)| Path::new(OsStr::from_bytes(path)))
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .get(name.as_bytes())
            .filter(|value| !value.is_empty())
            .map(|value| OsStr::from_bytes(value))
    }

    pub fn file(&self) -> Option<PathBuf> {
        if self.program.as_os_str().as_bytes().contains(&b'/') {
            Some(self.program.clone()).filter(|file| reach::is_file(file))
        } else {
            process::executables(&self.program).next()
        }
    }

    pub fn is_script(&self) -> bool {
        self.file().is_some_and(|file| starts_with(&file, b"#!"))
    }
}

/// `--a-b` for `--a_b=c`, as the kubelet reads it.
pub fn flag_name(word: &OsStr) -> Option<String> {
    let name = word.as_bytes().split(|&byte| byte == b'=').next()?;
    name.starts_with(b"--").then(|| String::from_utf8_lossy(name).replace('_', "-"))
}

pub fn starts_with(file: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    reach::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}
