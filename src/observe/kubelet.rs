//! Finding the kubelet: its launcher, and the settings that follow from that.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::candidates::UnitCandidate;
use super::command::CommandLine;
use super::launchers::{self, Recipe, WhatIf, running};
use super::trial::{Candidate, Schedule};
use super::version::Source;
use super::{processes, unit};
use crate::clients::systemd::manager::{self, Loaded};
use crate::clients::systemd::reply_deadline_after_read;
use crate::facts::{Fact, Launch, Origins, RunKind, Unit};
use crate::model::kubelet::layers::Inputs;
use crate::model::kubelet::{Settings, Version};
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::progress;

/// A systemd that takes longer is probably reading the mount table.
const PROMPT_REPLY: Duration = Duration::from_millis(250);

/// What the guard has been told of the kubelet.
pub struct KubeletSource {
    /// What followed `--`.
    pub command: Vec<OsString>,
    pub unit: Option<String>,
    /// That unit, if systemd has been asked for it already.
    pub loaded: Option<Loaded>,
    pub version: Option<Version>,
    pub what_if: WhatIf,
    pub schedule: Schedule,
    /// The guard has come to the kubelet's node from a pod, with `--host`.
    pub is_from_a_pod: bool,
}

#[derive(Default)]
pub struct Kubelet {
    pub settings: Fact<Settings>,
    pub launch: Launch,
    pub version_sources: Vec<Source>,
    pub unit: Fact<Option<Unit>>,
    /// The unit's name, if systemd gave no answer about it.
    unanswered_unit: Option<String>,
    /// All that systemd has said of the unit.
    pub loaded: Option<Loaded>,
    gets_link: bool,
    pub command: Option<CommandLine>,
    pub data_dir: Option<PathBuf>,
    /// The kubelet to try, or why it cannot be tried.
    pub candidate: Fact<Candidate>,
    /// The kubelet's command line followed `--`.
    pub is_given: bool,
    /// The operator has stated the version of that kubelet.
    pub is_version_stated: bool,
    /// The answer of `after_reload`.
    next: OnceLock<Fact<Option<Box<Kubelet>>>>,
}

impl KubeletSource {
    /// The settings that follow from `command` alone, for a saved table or a snapshot.
    pub fn stated_settings(&self) -> Fact<Settings> {
        launchers::stated_inputs(CommandLine::given(&self.command)).and_then(Inputs::resolve).into()
    }

    fn first_candidate(
        &self,
        deadline: Deadline,
        read_table: impl FnOnce() -> Duration,
    ) -> UnitCandidate {
        let named = self.unit.as_deref();
        let ask = || unit::load(named, deadline.for_wait(Wait::Systemd).at_most(PROMPT_REPLY));
        let loaded = self.loaded.clone().or_else(ask).or_else(|| {
            let read_time = read_table();
            progress::set("reading the kubelet's settings", 0);
            unit::load(named, reply_deadline_after_read(deadline, read_time))
        });
        UnitCandidate {
            name: loaded
                .as_ref()
                .map_or_else(|| unit::full_name(named), |loaded| loaded.unit.name.clone()),
            loaded,
        }
    }
}

impl Kubelet {
    /// While systemd is busy, `read_table` is called, and says how long it took.
    pub fn find(
        source: &KubeletSource,
        deadline: Deadline,
        read_table: impl FnOnce() -> Duration,
    ) -> Self {
        progress::set("reading the kubelet's settings", 0);
        if !source.command.is_empty() {
            let command = CommandLine::given(&source.command);
            let origin = command.origin.clone();
            let kubelet = Self::of(Ok((Recipe::of(command, &source.what_if), origin)));
            let is_version_stated = source.version.is_some();
            return Self {
                is_given: true,
                is_version_stated,
                loaded: source.loaded.clone(),
                ..kubelet
            };
        }
        let first = source.first_candidate(deadline, read_table);
        let is_certain =
            source.unit.is_some() || first.loaded.as_ref().is_some_and(Loaded::waits_for_the_guard);
        let candidate = if is_certain { first } else { first.or_better(deadline) };
        let recipe = candidate.recipe(&source.what_if);
        let is_opaque = recipe.as_ref().ok().is_none_or(|recipe| recipe.0.is_opaque);
        let process =
            (is_opaque || !is_certain && !candidate.is_up()).then(running::find).flatten();
        let of_process =
            process.and_then(|pid| Self::of_process(pid, &candidate, &source.what_if, deadline));
        of_process.unwrap_or_else(|| Self::of(recipe).in_unit(&candidate))
    }

    /// The unit that a kubelet or its supervisor is in tells more of the next start than the process.
    fn of_process(
        pid: u32,
        candidate: &UnitCandidate,
        what_if: &WhatIf,
        deadline: Deadline,
    ) -> Option<Self> {
        let parent = processes::task_of(pid).ok()??.parent;
        let services =
            [parent, pid].into_iter().filter_map(|process| unit::service_of(&process.to_string()));
        for service in services.map(|name| UnitCandidate::load(&name, deadline)) {
            if let Some(recipe) = service.recipe(what_if).ok().filter(|recipe| !recipe.0.is_opaque)
            {
                return Some(Self::of(Ok(recipe)).in_unit(&service));
            }
        }
        let kubelet = Self::of(Ok(running::recipe(pid, what_if)?));
        Some(if candidate.is_up() { kubelet.in_unit(candidate) } else { kubelet })
    }

    pub fn of(recipe: Result<(Recipe, String)>) -> Self {
        let (recipe, origin) = match recipe {
            Ok(found) => found,
            Err(error) => {
                let why = format!("{error:#}");
                log::debug!("{why}");
                return Self {
                    settings: Fact::Failed(why.clone()),
                    candidate: Fact::Failed(why),
                    ..Self::default()
                };
            }
        };
        log::debug!("the kubelet's launcher is {}, according to {origin}", recipe.launcher);
        let files = recipe.flag_files.iter().map(|path| BytePath::from_path(path).to_string());
        let inputs = recipe.inputs.as_ref().ok();
        let mut configuration: Vec<_> = inputs
            .iter()
            .flat_map(|inputs| &inputs.layers)
            .map(|layer| layer.origin.clone())
            .collect();
        configuration.dedup();
        let origins = Origins {
            command_line: [origin].into_iter().chain(files).collect(),
            configuration,
            version: None,
            runtime_endpoint: inputs
                .map(|inputs| inputs.origin_of("containerRuntimeEndpoint").into()),
        };
        Self {
            settings: recipe.inputs.and_then(Inputs::resolve).into(),
            launch: Launch {
                launcher: Some(recipe.launcher.into()),
                origins,
                is_opaque: recipe.is_opaque,
                has_own_runtime: recipe.has_own_runtime,
                has_no_kubelet: recipe.has_no_kubelet,
                mount_namespace: recipe.mount_namespace.map(BytePath::from_path),
            },
            version_sources: recipe.version,
            unit: Fact::Known(None),
            gets_link: recipe.gets_link,
            command: recipe.command,
            data_dir: recipe.data_dir,
            candidate: recipe.candidate.into(),
            ..Self::default()
        }
    }

    fn in_unit(mut self, UnitCandidate { name, loaded }: &UnitCandidate) -> Self {
        match loaded {
            Some(loaded) => self.set_unit(loaded),
            None if manager::is_booted() => {
                self.unit = Fact::Failed("systemd gave no answer".into());
                self.unanswered_unit = Some(name.clone());
            }
            None => self.unit = Fact::Known(None),
        }
        self
    }

    /// The kubelet that the unit would start after `systemctl daemon-reload`, if that is owed.
    pub fn after_reload(&self, deadline: Deadline) -> Result<Option<&Self>> {
        // A process, or the operator, has told what this unit does not.
        let is_of_the_unit = !self.is_given && self.launch.launcher.as_deref() != Some("process");
        let Some(loaded) = self.loaded.as_ref().filter(|_| is_of_the_unit) else { return Ok(None) };
        let find = || {
            let what_if = self.command.as_ref().map(|command| command.what_if.clone());
            let recipe = launchers::after_reload(loaded, &what_if.unwrap_or_default(), deadline)?;
            anyhow::Ok(
                recipe.map(|recipe| {
                    Box::new(Self { unit: self.unit.clone(), ..Self::of(Ok(recipe)) })
                }),
            )
        };
        let next = self.next.get_or_init(|| find().into());
        next.get().map(Option::as_deref).map_err(|why| anyhow!("{why}"))
    }

    /// Asks only once, so that a systemd that hangs does not use up the time for repairs.
    pub fn ask_again_for_unit(&mut self, deadline: Deadline) {
        let Some(name) = self.unanswered_unit.take() else { return };
        if let Some(loaded) = UnitCandidate::load(&name, deadline).loaded {
            self.set_unit(&loaded);
        }
    }

    fn set_unit(&mut self, loaded: &Loaded) {
        self.unit = Fact::Known(Some(loaded.unit.clone()));
        self.loaded = Some(loaded.clone());
    }

    pub fn binary(&self) -> Option<&Path> {
        self.version_sources.iter().find_map(Source::kubelet_binary)
    }

    pub fn main_pid(&self) -> u32 {
        self.unit.known().and_then(|unit| Some(unit.as_ref()?.main_pid)).unwrap_or(0)
    }

    /// A unit shows whether it takes the link. A command that is given is about to get it.
    pub fn gets_link(&self, run: RunKind) -> bool {
        self.gets_link || self.is_given && run.is_hook()
    }
}
