//! The kubelet's start after a reboot: its command without what is in /run, and the paths that it needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::Boot;
use super::memory::{self, Memory};
use super::places::{Places, Reliance};
use crate::clients::systemd::manager::Loaded;
use crate::facts::boot::{Lost, OtherCommand, Place};
use crate::facts::trial::Outcome;
use crate::model::cgroups::CGROUP_DIRECTORY;
use crate::model::cgroups::names::CgroupName;
use crate::model::kubelet::Settings;
use crate::model::path::BytePath;
use crate::model::systemd::requirements;
use crate::observe::kubelet::Kubelet;
use crate::observe::launchers::{Recipe, WhatIf};
use crate::observe::trial::Candidate;
use crate::observe::{Observer, runtime, unit, unit_files};
use crate::os::reach;

const LAST_PASS: Memory<()> = Memory::secret("/run/kubelet-guard/next-trial.json");

pub struct Start {
    unit: Loaded,
    /// The drop-ins and optional environment files that will be gone.
    without: Vec<PathBuf>,
}

impl Start {
    pub fn after_a_reboot(loaded: &Loaded, places: &Places) -> Result<Self> {
        let mut unit = Some(unit_files::after_a_reboot(loaded)?)
            .filter(|unit| unit.fault.is_none())
            .unwrap_or(loaded.clone());
        let is_gone = |file: &&PathBuf| file.starts_with("/run") && !unit.files.contains(file);
        let mut without: Vec<_> = loaded.files.iter().filter(is_gone).cloned().collect();
        let mut kept = Vec::new();
        for file in unit.service.environment_files {
            let path = unit::path(&file.path);
            let is_optional = file.may_be_missing && !path.starts_with("/run/kubelet-guard");
            match is_optional.then(|| places.loss_of(&path, Reliance::Whole)).transpose()?.flatten()
            {
                Some(Lost { place: Place::Tmpfs { .. }, .. }) => without.push(path),
                _ => kept.push(file),
            }
        }
        unit.service.environment_files = kept;
        Ok(Self { unit, without })
    }

    fn kubelet(&self, what_if: &WhatIf) -> Kubelet {
        let command = unit::command_line(&self.unit.unit.name, Some(&self.unit));
        Kubelet::of(command.map(|command| (Recipe::of(command, what_if), String::new())))
    }

    pub fn other_command(&self, observer: &Observer, boot: &Boot) -> Option<OtherCommand> {
        let now = observer.kubelet.command.as_ref()?;
        let kubelet = self.kubelet(&now.what_if);
        let next = kubelet.command.as_ref()?;
        // With nothing gone, the difference is an edit that systemd has yet to load, and has been tried.
        let candidate = kubelet.candidate.known().filter(|_| !self.without.is_empty());
        ((&now.program, &now.arguments) != (&next.program, &next.arguments)).then(|| OtherCommand {
            without: self.without.iter().map(BytePath::from_path).collect(),
            settings: kubelet.settings.clone(),
            trial: candidate.map(|candidate| trial_of(candidate, observer, boot)),
        })
    }

    pub fn lost(&self, observer: &Observer, places: &Places) -> Result<Vec<Lost>> {
        // The files of a what-if have yet to be installed, so it does not matter where they are now.
        let installed = self.kubelet(&WhatIf::default());
        let kubelet =
            if installed.settings.known().is_some() { &installed } else { &observer.kubelet };
        let mut lost: Vec<Lost> = Vec::new();
        for (path, reliance) in self.needed_paths(kubelet, places)? {
            let is_said = |new: &Lost, old: &Lost| {
                new.path == old.path
                    || matches!(old.place, Place::Tmpfs { .. }) && new.path.is_within(&old.path)
            };
            let new = places
                .loss_of(&path, reliance)?
                .filter(|new| !lost.iter().any(|old| is_said(new, old)));
            lost.extend(new);
        }
        let settings = installed
            .settings
            .known()
            .filter(|settings| settings.cgroups_per_qos && settings.stale_keys.is_empty());
        lost.extend(
            settings.into_iter().flat_map(|settings| lost_cgroups(settings, observer, places)),
        );
        Ok(lost)
    }

    fn needed_paths(
        &self,
        kubelet: &Kubelet,
        places: &Places,
    ) -> Result<BTreeMap<PathBuf, Reliance>> {
        let settings = kubelet.settings.known();
        let made_if_missing = settings
            .into_iter()
            .flat_map(|settings| [&settings.root_dir].into_iter().chain(&settings.runtime_socket));
        let made_if_missing =
            made_if_missing.map(|path| path.as_path().to_owned()).chain(kubelet.data_dir.clone());
        let mut needed = BTreeMap::from_iter(made_if_missing.map(|path| (path, Reliance::WayToIt)));

        let mut whole = self.unit.files.clone();
        whole.retain(|file| !file.starts_with("/run"));
        for requirement in
            requirements::of(&self.unit.service).iter().filter(|each| each.path.starts_with(b"/"))
        {
            whole.extend(unit::matches(&requirement.path)?);
        }
        if let Some(candidate) = kubelet.candidate.known() {
            let bootstrap = candidate
                .command
                .kubelet_path("--bootstrap-kubeconfig")
                .filter(|file| reach::is_file(file));
            let can_bootstrap = bootstrap
                .map(|file| places.loss_of(&file, Reliance::Whole))
                .transpose()?
                .is_some_and(|loss| loss.is_none());
            whole.extend(
                candidate.with_inputs(|inputs| inputs.not_made_by_the_kubelet(can_bootstrap))?,
            );
            whole.extend(
                settings.and_then(|settings| Some(settings.resolv_conf.as_ref()?.as_path().into())),
            );
        }
        let is_made_by_systemd = |path: &PathBuf| {
            self.unit.service.directories.iter().any(|(_, own)| unit::path(own) == *path)
        };
        needed.extend(
            whole
                .into_iter()
                .filter(|path| !is_made_by_systemd(path))
                .map(|path| (path, Reliance::Whole)),
        );
        Ok(needed)
    }
}

/// Only a pass is remembered, for a refusal may rest on a file that the guard does not know of.
fn trial_of(candidate: &Candidate, observer: &Observer, boot: &Boot) -> Outcome {
    let mut outcome = Outcome::Passed;
    let fingerprint = candidate.with_inputs(|inputs| inputs.fingerprint()).unwrap_or_default();
    let passes = memory::recall_or(&LAST_PASS, boot.schedule, fingerprint, || {
        let answers = runtime::answers(observer.settings(), &observer.runtime, boot.deadline);
        outcome = candidate.run(&answers, boot.deadline).outcome;
        (outcome == Outcome::Passed).then_some(()).ok_or(anyhow!("no pass"))
    });
    passes.map_or(outcome, |()| Outcome::Passed)
}

fn lost_cgroups(settings: &Settings, observer: &Observer, places: &Places) -> Vec<Lost> {
    let driver = observer.runtime.offered_driver.unwrap_or(settings.cgroup_driver);
    let reserved = settings.reserved.iter().map(|reserved| (&reserved.cgroup, true));
    let lost = |(name, is_reserved): (&String, bool)| {
        let path = CgroupName::parse(name, driver)
            .path(driver)
            .filter(|path| *path != BytePath::root())?;
        let exists = ["", "memory"]
            .iter()
            .any(|top| Path::new(CGROUP_DIRECTORY).join(top).join(&path.to_string()[1..]).exists());
        (exists && !places.is_cgroup_made_again(&path))
            .then_some(Lost { path, place: Place::Cgroup { is_reserved } })
    };
    [(&settings.cgroup_root, false)].into_iter().chain(reserved).filter_map(lost).collect()
}
