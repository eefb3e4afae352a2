//! A *launcher* is what starts the kubelet: a distribution's program, a wrapper, or a unit by itself.
//! Each file here turns one launcher's command line into the kubelet's.

mod direct;
mod k0s;
mod k3s;
mod k3s_options;
mod k8s_snap;
mod microk8s;
pub mod running;
mod snap;
mod wrapper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

pub use self::direct::is_named_kubelet;
pub use self::wrapper::KUBENS_PIN;
use super::command::CommandLine;
use super::trial::Candidate;
use super::unit;
use super::unit_files::{self, Unloaded};
use super::version::Source;
use crate::clients::systemd::manager::Loaded;
use crate::model::kubelet::layers::Inputs;
use crate::os::deadline::Deadline;

/// What is known of the kubelet that a launcher will start.
pub struct Recipe {
    pub launcher: &'static str,
    pub inputs: Result<Inputs>,
    /// The launcher is one that the guard does not know, and hides the flags.
    pub is_opaque: bool,
    /// Files besides the command line from which the flags come.
    pub flag_files: Vec<PathBuf>,
    /// Where the launcher keeps its state.
    pub data_dir: Option<PathBuf>,
    /// The first that answers counts.
    pub version: Vec<Source>,
    pub has_own_runtime: bool,
    pub has_no_kubelet: bool,
    pub mount_namespace: Option<PathBuf>,
    pub gets_link: bool,
    /// The kubelet's own command, where no launcher builds it.
    pub command: Option<CommandLine>,
    /// The kubelet to try, or why it cannot be tried.
    pub candidate: Result<Candidate>,
}

/// What the operator wants to try before an upgrade or an edit.
#[derive(Clone, Default)]
pub struct WhatIf {
    pub binary: Option<PathBuf>,
    pub more_arguments: Vec<OsString>,
}

impl WhatIf {
    pub fn is_asked(&self) -> bool {
        self.binary.is_some() || !self.more_arguments.is_empty()
    }

    fn applied_to(&self, mut command: CommandLine) -> CommandLine {
        command.arguments.extend(self.more_arguments.iter().cloned());
        let program =
            self.binary.as_ref().map_or(command.program, |binary| Path::new(".").join(binary));
        CommandLine { program, what_if: self.clone(), ..command }
    }
}

struct Distribution {
    units: &'static [&'static str],
    /// Knows the launcher in a unit of another name, in a process, or in a command that the operator gives.
    recognises: fn(&CommandLine) -> bool,
    recipe: fn(&CommandLine) -> Recipe,
}

const DISTRIBUTIONS: &[Distribution] =
    &[k3s::K3S, k3s::RKE2, k0s::K0S, microk8s::MICROK8S, k8s_snap::K8S_SNAP];

impl Recipe {
    fn new(launcher: &'static str, inputs: Result<Inputs>) -> Self {
        Self {
            launcher,
            inputs,
            is_opaque: false,
            flag_files: Vec::new(),
            data_dir: None,
            version: Vec::new(),
            has_own_runtime: false,
            has_no_kubelet: false,
            mount_namespace: None,
            gets_link: false,
            command: None,
            candidate: Err(anyhow!("{launcher} builds the kubelet's command itself")),
        }
    }

    pub fn of(command: CommandLine, what_if: &WhatIf) -> Self {
        let (command, mount_namespace) = wrapper::unwrap(command);
        let recipe = match distribution(&command) {
            Some(distribution) => (distribution.recipe)(&command),
            None => direct::recipe(&what_if.applied_to(command.clone())),
        };
        Self { mount_namespace, gets_link: command.gets_link, ..recipe }
    }
}

/// The recipe that the unit's files give. None unless a reload is owed.
pub fn after_reload(
    loaded: &Loaded,
    what_if: &WhatIf,
    deadline: Deadline,
) -> Result<Option<(Recipe, String)>> {
    // A unit that systemd would not load has no start to judge.
    let on_disk =
        unit_files::unloaded(loaded, deadline)?.filter(|on_disk| on_disk.unit.fault.is_none());
    let Some(Unloaded { unit, .. }) = on_disk else { return Ok(None) };
    let next = unit::command_line(&unit.unit.name, Some(&unit))?;
    let origin = next.origin.clone();
    Ok(Some((Recipe::of(next, what_if), origin)))
}

/// Whether the program of `command` is the kubelet, with no launcher or wrapper before it.
pub fn is_the_kubelets_own(command: &CommandLine) -> bool {
    direct::is_named_kubelet(command)
        && distribution(command).is_none()
        && wrapper::unwrap(command.clone()).0.program == command.program
}

/// The kubelet's inputs on another node, whose launcher's files cannot be read.
pub fn stated_inputs(command: CommandLine) -> Result<Inputs> {
    let (command, _) = wrapper::unwrap(command);
    match distribution(&command) {
        Some(_) => Err(anyhow!(
            "{} takes the kubelet's flags from files on its node; state them as `-- kubelet FLAG...`",
            command.program()
        )),
        None => direct::recipe(&command).inputs,
    }
}

pub fn units_of_distributions() -> impl Iterator<Item = &'static str> {
    DISTRIBUTIONS.iter().flat_map(|distribution| distribution.units).copied()
}

fn distribution(command: &CommandLine) -> Option<&'static Distribution> {
    let by_program = DISTRIBUTIONS.iter().find(|distribution| (distribution.recognises)(command));
    by_program.or_else(|| {
        DISTRIBUTIONS.iter().find(|distribution| {
            command.is_of_unit(distribution.units) && !direct::is_named_kubelet(command)
        })
    })
}
