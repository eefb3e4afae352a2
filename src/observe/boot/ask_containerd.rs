//! Asking `containerd config dump` what containerd's files say, on copies of them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Boot;
use super::memory::{self, Memory};
use super::this_boot::last_change;
use super::units::Runtime;
use crate::clients::systemd::manager;
use crate::facts::boot::Containerd;
use crate::model::boot::containerd::{self, Configuration};
use crate::model::path::BytePath;
use crate::observe::command::CommandLine;
use crate::observe::{age, eviction, unit};
use crate::os::deadline::Wait;
use crate::os::files::{self, if_exists};
use crate::os::reach;
use crate::sandbox::{self, Contents};

const DEFAULT_FILE: &str = "/etc/containerd/config.toml";
/// containerd 2.2 imports these by default.
const DEFAULT_IMPORTS: &str = "/etc/containerd/conf.d/*.toml";
const MOST_FILES: usize = 100;

const LAST_ANSWER: Memory<Configuration> =
    Memory::secret("/run/kubelet-guard/next-containerd.json");

/// Returns None for another runtime, and for a containerd that has read the files that it has now.
pub fn files(boot: &Boot, runtime: &Runtime) -> Result<Option<Containerd>> {
    let Some(command) = command_of(boot, &runtime.unit) else { return Ok(None) };
    let Some(program) = command.file() else { return Ok(None) };
    let named = command.values_of(&["--config", "-config", "-c"]).last();
    let main_file = command.absolute(named.unwrap_or(DEFAULT_FILE.as_ref()));
    let files = with_imports(&main_file)?;
    // A directory changes when a file is deleted from it.
    let watched = files.keys().chain([&main_file]).flat_map(|file| file.ancestors().take(2));
    let last_change = last_change(watched.chain([&*program]));
    if runtime
        .pid
        .and_then(|pid| age::start_of(pid).ok())
        .is_some_and(|started| last_change <= started)
    {
        return Ok(None);
    }

    let last_with = |key: &str| {
        let has_key = |text: &[u8]| {
            text.split(|&byte| byte == b'\n')
                .any(|line| line.trim_ascii().starts_with(key.as_bytes()))
        };
        let with_it = files.iter().filter(|(_, text)| has_key(text)).map(|(file, _)| file);
        with_it.max_by_key(|file| **file != main_file).map(BytePath::from_path)
    };
    let (file_with_plugins, file_with_driver) =
        (last_with("disabled_plugins"), last_with("SystemdCgroup"));
    let mut hasher = DefaultHasher::new();
    (&main_file, &files, age::last_change(&program)?).hash(&mut hasher);
    let configuration = memory::recall_or(&LAST_ANSWER, boot.schedule, hasher.finish(), || {
        let imported = files.iter().filter(|(file, _)| **file != main_file).map(|(_, text)| text);
        let texts = files.get(&main_file).into_iter().chain(imported);
        let texts: Vec<_> = texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect();
        let contents = Contents { files, ..Contents::new(reach::open(&program)?)? };
        let arguments =
            ["--config".into(), main_file.clone().into(), "config".into(), "dump".into()];
        let deadline = boot.deadline.for_wait(Wait::Trial);
        let dump = sandbox::ask(&contents, &arguments, eviction::thresholds(), deadline)?;
        Configuration::parse(&dump, &texts)
    })?;
    Ok(Some(Containerd {
        configuration,
        main_file: BytePath::from_path(main_file),
        file_with_plugins,
        file_with_driver,
    }))
}

/// Only the loaded unit has the values of a command's variables.
fn command_of(boot: &Boot, name: &str) -> Option<CommandLine> {
    let of_line = |words: Vec<_>| {
        CommandLine::default().running(&Vec::from_iter(words.into_iter().map(OsString::from_vec)))
    };
    let is_containerd = |command: &CommandLine| command.is_called(&["containerd"]);
    let command = boot.transaction.get(name)?.1.commands().map(of_line).find(is_containerd)?;
    if command.arguments.iter().all(|word| !word.as_encoded_bytes().contains(&b'$')) {
        return Some(command);
    }
    unit::command_line(name, manager::load(name, boot.deadline.for_wait(Wait::Systemd)).as_ref())
        .ok()
}

fn with_imports(main_file: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let (mut files, mut patterns) =
        (BTreeMap::new(), vec![DEFAULT_IMPORTS.into(), main_file.to_owned()]);
    while let Some(pattern) = patterns.pop().filter(|_| files.len() < MOST_FILES) {
        for file in unit::matches(pattern.as_os_str().as_encoded_bytes())? {
            let text = if_exists(files::read_small(&file))
                .with_context(|| format!("cannot read {}", BytePath::from_path(&file)))?;
            let Some(text) = text.filter(|_| !files.contains_key(&file)) else { continue };
            let imports = containerd::imports(&String::from_utf8_lossy(&text));
            patterns.extend(imports.into_iter().map(|import| file.with_file_name(import)));
            files.insert(file, text);
        }
    }
    Ok(files)
}
