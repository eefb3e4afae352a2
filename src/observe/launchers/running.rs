//! A kubelet that runs now, whatever has started it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::{Recipe, WhatIf, direct, distribution, wrapper};
use crate::model::path::BytePath;
use crate::observe::command::CommandLine;
use crate::observe::kubelet::Kubelet;
use crate::observe::version::Source;
use crate::observe::{config, kubelets, processes};
use crate::os::namespace;
use crate::os::trust::{self, Standing};

pub fn find() -> Option<u32> {
    let is_readable =
        |&pid: &u32| trust::standing(pid) == Standing::Trusted && command(pid).is_some();
    kubelets::all(&Kubelet::default()).ok()?.into_iter().find(is_readable)
}

/// Returns the recipe of a process that `find` has found, and its origin.
pub fn recipe(pid: u32, what_if: &WhatIf) -> Option<(Recipe, String)> {
    let command = command(pid)?;
    let mut recipe = match distribution(&command) {
        Some(distribution) => (distribution.recipe)(&command),
        None => direct_recipe(pid, &what_if.applied_to(command.clone())),
    };
    if what_if.binary.is_none() {
        recipe.version = recipe.version.into_iter().map(unless_others_can_change_it).collect();
    }
    if let (Some(command), [source]) = (&recipe.command, &recipe.version[..]) {
        recipe.candidate = direct::candidate(command, source, Some(pid));
    }
    Some((recipe, command.origin))
}

fn unless_others_can_change_it(source: Source) -> Source {
    match source.kubelet_binary() {
        Some(file) if !trust::is_roots_file(file) => Source::Nowhere(format!(
            "{} is not a file that root alone can change, so it is not run",
            BytePath::from_path(file)
        )),
        _ => source,
    }
}

fn direct_recipe(pid: u32, command: &CommandLine) -> Recipe {
    let inputs =
        namespace::run_at_root_of(pid, || config::inputs(&command.arguments, Path::new("")));
    let inputs = inputs.unwrap_or_else(|error| {
        Err(anyhow!("cannot see the files of the kubelet, process {pid}: {error}"))
    });
    let version = match direct::is_named_kubelet(command) {
        true if command.what_if.binary.is_some() => Source::Kubelet(command.program.clone()),
        true => Source::Kubelet(format!("/proc/{pid}/exe").into()),
        false => {
            Source::Nowhere(format!("{} is no kubelet binary, so it is not run", command.program()))
        }
    };
    Recipe {
        version: vec![version],
        mount_namespace: kubens_of(pid),
        command: Some(CommandLine { environment: processes::environment(pid), ..command.clone() }),
        ..Recipe::new("process", inputs)
    }
}

/// Returns None unless the process's arguments tell something of the kubelet's flags.
fn command(pid: u32) -> Option<CommandLine> {
    let mut words = processes::command_line(pid).ok()?;
    // k3s replaces its arguments with a title.
    let is_a_title = words.len() == 1;
    if let [title] = &words[..] {
        words = title.to_str()?.split_whitespace().map(Into::into).collect();
    }
    let working_directory = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
    let command = CommandLine {
        origin: format!("process {pid}"),
        working_directory,
        is_a_title,
        ..CommandLine::default()
    }
    .running(&words);
    let mut flags = command.arguments.iter().filter(|argument| *argument != "kubelet");
    let has_flags = flags.next().is_some_and(|word| word.as_bytes().starts_with(b"--"));
    let is_a_kubelet = direct::is_named_kubelet(&command)
        || command.has_argument("kubelet")
        || kubelets::has_kubelet_flags(&words);
    (has_flags && is_a_kubelet || distribution(&command).is_some()).then_some(command)
}

fn kubens_of(pid: u32) -> Option<PathBuf> {
    let identity = |path: &str| fs::metadata(path).ok().map(|stat| (stat.dev(), stat.ino()));
    (identity(wrapper::KUBENS_PIN)? == identity(&format!("/proc/{pid}/ns/mnt"))?)
        .then(|| wrapper::KUBENS_PIN.into())
}
