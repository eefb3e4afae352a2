//! A kubelet that is started by itself, with its flags on its command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::Recipe;
use crate::model::path::{BytePath, contains};
use crate::observe::command::CommandLine;
use crate::observe::config;
use crate::observe::trial::Candidate;
use crate::observe::version::{self, Source};
use crate::os::reach;

pub fn recipe(command: &CommandLine) -> Recipe {
    let program = command.program();
    let is_vouched_for = command.is_given && program.name() == b"kubelet";
    let hidden = if !is_vouched_for && command.is_script() {
        Some(format!("{program} is a wrapper script, which may hide the kubelet's flags"))
    } else {
        (!takes_kubelet_flags(command))
            .then(|| format!("{program} is a wrapper or has the kubelet built in, which hides the kubelet's flags"))
    };
    let version = match command.file() {
        Some(file) if is_named_kubelet(command) => Source::Kubelet(file),
        Some(_) => Source::Nowhere(format!("{program} is no kubelet binary, so it is not run")),
        None => Source::Nowhere(format!("{program} was not found")),
    };
    let is_opaque = hidden.is_some();
    let inputs = hidden.map_or_else(
        || config::inputs(&arguments_as_at_a_start(command), &command.working_directory),
        |why| Err(anyhow!(why)),
    );
    let launcher = if command.unit.is_some() { "systemd" } else { "command" };
    let candidate = if is_opaque {
        Err(anyhow!("its launcher hides its flags"))
    } else {
        candidate(command, &version, None)
    };
    Recipe {
        is_opaque,
        version: vec![version],
        candidate,
        command: Some(command.clone()),
        ..Recipe::new(launcher, inputs)
    }
}

/// The configuration may lie where systemd puts it only for the time that the unit runs.
fn arguments_as_at_a_start(command: &CommandLine) -> Vec<OsString> {
    let mut arguments = command.arguments.clone();
    if let Some(file) =
        command.kubelet_path("--config").filter(|file| command.source_of(file) != *file)
    {
        arguments.extend(["--config".into(), command.source_of(&file).into()]);
    }
    let will_be_empty = |directory: &Path| {
        command.own_directories().any(|own| own == directory) && !reach::is_dir(directory)
    };
    if command.kubelet_path("--config-dir").is_some_and(|directory| will_be_empty(&directory)) {
        arguments.push("--config-dir=".into());
    }
    arguments
}

/// Only a real kubelet is ever run: safety rule 12. `source` is where its version would come from.
pub fn candidate(
    command: &CommandLine,
    source: &Source,
    process: Option<u32>,
) -> Result<Candidate> {
    match source {
        Source::Kubelet(binary) if version::is_a_program(binary) => {
            Ok(Candidate::new(command.clone(), binary.clone(), process))
        }
        Source::Nowhere(why) => bail!("{why}"),
        _ => Err(anyhow!("{} is no kubelet binary, so it is not run", command.program())),
    }
}

fn takes_kubelet_flags(command: &CommandLine) -> bool {
    // Under another name, it has to show itself by a flag that shells and runtimes lack.
    let is_recognised = command.is_given || command.values_of(&["--kubeconfig"]).next().is_some();
    let leads_to_flags = |first: &OsString| {
        first == "kubelet" || is_recognised && first.as_bytes().starts_with(b"--")
    };
    is_named_kubelet(command) || command.arguments.first().is_some_and(leads_to_flags)
}

/// `/usr/bin/kubelet`, `kubelet-1.30` or `/opt/kubelet/1.30.3`.
pub fn is_named_kubelet(command: &CommandLine) -> bool {
    if command.what_if.binary.is_some() {
        return true;
    }
    let real = command.file().and_then(|file| reach::canonicalize(&file).ok());
    [&command.program].into_iter().chain(&real).map(BytePath::from_path).any(|path| {
        let is_version = matches!(path.name(), [b'1', b'.', ..] | [b'v', b'1', b'.', ..]);
        contains(if is_version { &path } else { path.name() }, "kubelet")
    })
}
