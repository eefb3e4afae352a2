//! A command line that leads to a kubelet, with what it is run in.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::model::path::BytePath;
use crate::model::systemd::syntax::Environment;
use crate::os::{link, process};

#[derive(Clone, Default)]
pub struct CommandLine {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    pub working_directory: PathBuf,
    pub environment_files: Vec<PathBuf>,
    /// The unit's ExecStartPre= commands that are still to run, other than the guard's own.
    pub preparations: Vec<String>,
    /// Where the command line was found, in words for people.
    pub origin: String,
    pub unit: Option<String>,
    /// The operator typed it, and so vouches for a script that is called `kubelet`.
    pub is_given: bool,
    /// The process has replaced its arguments with a title, as k3s does.
    pub is_a_title: bool,
    /// The operator has named the program as a kubelet, whatever it is called.
    pub is_vouched_for: bool,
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

    /// Whether one of the `preparations` names the file, by its name or by a pattern.
    pub fn is_prepared_by_the_unit(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let words =
            self.preparations.iter().flat_map(|command| command.split([' ', ';', '"', '\'']));
        let mut names =
            words.filter_map(|word| word.rsplit('/').next()).filter(|name| name.contains("_state"));
        names.any(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(&name)))
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .get(name.as_bytes())
            .filter(|value| !value.is_empty())
            .map(|value| OsStr::from_bytes(value))
    }

    pub fn file(&self) -> Option<PathBuf> {
        if self.program.as_os_str().as_bytes().contains(&b'/') {
            Some(self.program.clone()).filter(|file| file.is_file())
        } else {
            process::executables(&self.program).next()
        }
    }

    pub fn is_script(&self) -> bool {
        self.file().is_some_and(|file| starts_with(&file, b"#!"))
    }
}

pub fn starts_with(file: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}
