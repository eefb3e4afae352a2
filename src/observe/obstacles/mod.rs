//! What the sandbox of a trial replaces, and so has to be looked at on the node itself.

pub mod binary;
pub mod cgroups;
pub mod files;
pub mod network;

use std::path::Path;

use anyhow::Result;

use super::command::CommandLine;
use super::kubelet::Kubelet;
use super::need::Reading;
use super::options::Options;
use super::preparations;
use super::trial::STAND_INS;
use crate::facts::start::{PathFault, UnusablePath};
use crate::facts::trial::Trial;
use crate::facts::{Fact, Obstacle};
use crate::model::kubelet::Settings;

/// A kubelet, and the node on which it is to start.
pub struct Site<'a> {
    reading: &'a Reading<'a>,
    kubelet: &'a Kubelet,
    /// None where a launcher builds the kubelet's command, and where its files are a container's.
    options: Option<Options<'a>>,
    trial: Option<&'a Trial>,
}

impl Reading<'_> {
    pub fn obstacles(&mut self) {
        let (kubelet, trial) = (&self.observer.kubelet, self.live.trial.known());
        let both = || -> Result<_> {
            let after_reload = |next| {
                find(self, next, trial.and_then(|trial| trial.after_reload.as_deref()).or(trial))
            };
            let next = kubelet.after_reload(self.deadline)?.map(after_reload).transpose()?;
            Ok((find(self, kubelet, trial)?, next))
        };
        (self.live.host.obstacles, self.live.host.obstacles_after_reload) = match both() {
            Ok((now, next)) => (Fact::Known(now), next),
            Err(error) => (Err::<Vec<_>, _>(error).into(), None),
        };
    }
}

fn find(reading: &Reading, kubelet: &Kubelet, trial: Option<&Trial>) -> Result<Vec<Obstacle>> {
    let mut site = Site { reading, kubelet, options: None, trial };
    site.options = site.command().filter(|_| !kubelet.launch.is_opaque).map(Options::of);
    let mut obstacles = Vec::new();
    for judge in STAND_INS.iter().filter_map(|stand_in| stand_in.judge) {
        obstacles.extend(judge(&site)?);
    }
    Ok(obstacles)
}

impl<'a> Site<'a> {
    fn settings(&self) -> Option<&'a Settings> {
        self.kubelet.settings.known()
    }

    /// A kubelet that is known only as a process may be in a container, with files of its own.
    fn has_the_nodes_files(&self) -> bool {
        self.kubelet.launch.launcher.as_deref() != Some("process")
    }

    fn command(&self) -> Option<&'a CommandLine> {
        self.kubelet.command.as_ref().filter(|_| self.has_the_nodes_files())
    }

    /// `path`, if it has a fault that the unit's start does not fix.
    fn lasting(&self, path: &Path, fault: Option<PathFault>) -> Result<Option<UnusablePath>> {
        let none = CommandLine::default();
        preparations::lasting(self.command().unwrap_or(&none), path, fault, self.reading.deadline)
    }
}
