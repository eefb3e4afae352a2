//! The kubelet's command line, and whether its program is a real kubelet.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config;
use crate::model::kubelet::Settings;
use crate::model::path::{BytePath, contains};
use crate::os::{link, process};

/// Programs that run the rest of their command line unchanged.
const LAUNCHERS: &[&str] =
    &["chrt", "env", "ionice", "kubelet-guard", "nice", "numactl", "taskset"];

pub struct CommandLine {
    program: PathBuf,
    pub arguments: Vec<OsString>,
    pub working_directory: PathBuf,
    /// The operator typed it, and so vouches for a script that is called `kubelet`.
    pub is_given: bool,
    /// The link will be first on its PATH.
    pub gets_link: bool,
}

impl CommandLine {
    /// What followed `--`. Flags alone stand for the `kubelet` on PATH.
    pub fn given(words: &[OsString]) -> Self {
        Self { is_given: true, gets_link: link::leads(&process::search_path()), ..Self::new(words) }
    }

    pub fn new(mut words: &[OsString]) -> Self {
        let is_called = |word: &OsString, name: &str| Path::new(word).ends_with(name);
        let is_launcher =
            words.first().is_some_and(|it| LAUNCHERS.iter().any(|name| is_called(it, name)));
        let gets_link = words.first().is_some_and(|it| is_called(it, "kubelet-guard"));
        // Not the value of a launcher's own option, as in `env -C /var/lib/kubelet`.
        let is_directory = |path: &Path| path.is_absolute() && path.is_dir();
        let is_kubelet = |word: &OsString| {
            is_called(word, "kubelet")
                && !word.as_bytes().contains(&b'=')
                && !is_directory(word.as_ref())
        };
        let start = match gets_link {
            true => words.iter().position(|it| it == "--").map(|separator| separator + 1),
            false => words.iter().position(is_kubelet),
        };
        if let Some(start) = start.filter(|_| is_launcher) {
            words = &words[start..];
        }
        let (program, arguments) = match words {
            [program, arguments @ ..] if !program.as_bytes().starts_with(b"-") => {
                (program.into(), arguments)
            }
            _ => ("kubelet".into(), words),
        };
        Self {
            program,
            arguments: arguments.to_vec(),
            working_directory: PathBuf::new(),
            is_given: false,
            gets_link,
        }
    }

    pub fn program(&self) -> BytePath {
        BytePath::from_path(&self.program)
    }

    pub fn settings(&self) -> Result<Settings, String> {
        let program = self.program();
        let is_vouched_for = self.is_given && program.name() == b"kubelet";
        // Under another name, it has to show itself by a flag that shells and runtimes lack.
        let is_recognised = self.is_given
            || self.arguments.iter().any(|it| it.as_bytes().starts_with(b"--kubeconfig"));
        let leads_to_flags = |first: &OsString| {
            first == "kubelet" || is_recognised && first.as_bytes().starts_with(b"--")
        };
        let takes_kubelet_flags =
            self.is_named_kubelet() || self.arguments.first().is_some_and(leads_to_flags);
        if !is_vouched_for && self.file().is_some_and(|file| starts_with(&file, b"#!")) {
            Err(format!("{program} is a wrapper script, which may hide the kubelet's flags"))
        } else if !takes_kubelet_flags {
            Err(format!(
                "{program} is a wrapper or has the kubelet built in, which hides the kubelet's flags"
            ))
        } else {
            config::settings(&self.arguments, &self.working_directory)
        }
    }

    /// The program, if it is safe to run for its version: a wrapper might start a kubelet.
    pub fn binary(&self) -> Result<PathBuf, String> {
        let program = self.program();
        let file = self.file().ok_or_else(|| format!("{program} was not found"))?;
        if starts_with(&file, b"\x7fELF")
            && self.is_named_kubelet()
            && !process::is_the_guard(&file)
        {
            Ok(file)
        } else {
            Err(format!("{program} is no kubelet binary, so it is not run"))
        }
    }

    fn file(&self) -> Option<PathBuf> {
        if self.program.as_os_str().as_bytes().contains(&b'/') {
            Some(self.program.clone()).filter(|file| file.is_file())
        } else {
            process::executables(&self.program).next()
        }
    }

    /// `/usr/bin/kubelet`, `kubelet-1.30` or `/opt/kubelet/1.30.3`.
    fn is_named_kubelet(&self) -> bool {
        let real = self.file().and_then(|file| fs::canonicalize(file).ok());
        [&self.program].into_iter().chain(&real).map(BytePath::from_path).any(|path| {
            let is_version = matches!(path.name(), [b'1', b'.', ..] | [b'v', b'1', b'.', ..]);
            contains(if is_version { &path } else { path.name() }, "kubelet")
        })
    }
}

fn starts_with(file: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}
