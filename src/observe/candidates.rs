//! Which of the node's units starts the kubelet that is in use.

use std::cmp::Reverse;

use anyhow::Result;

use super::launchers::{self, Recipe, WhatIf};
use super::unit::{self, DEFAULT_UNIT};
use crate::clients::systemd::manager::{self, Loaded};
use crate::facts::Unit;
use crate::os::deadline::{Deadline, Wait};

pub struct UnitCandidate {
    pub name: String,
    /// None if systemd has no such unit, or gave no answer.
    pub loaded: Option<Loaded>,
}

impl UnitCandidate {
    pub fn load(name: &str, deadline: Deadline) -> Self {
        Self { name: name.into(), loaded: manager::load(name, deadline.for_wait(Wait::Systemd)) }
    }

    /// This one, or a distribution's unit that is likelier.
    pub fn or_better(self, deadline: Deadline) -> Self {
        let installed = launchers::units_of_distributions().filter(|name| unit::is_installed(name));
        let all = installed.map(|name| Self::load(name, deadline));
        all.fold(
            self,
            |best, candidate| if candidate.rank() > best.rank() { candidate } else { best },
        )
    }

    pub fn is_up(&self) -> bool {
        self.loaded.as_ref().is_some_and(|loaded| loaded.unit.is_up())
    }

    /// Returns the recipe, and where its command line came from.
    pub fn recipe(&self, what_if: &WhatIf) -> Result<(Recipe, String)> {
        let command = unit::command_line(&self.name, self.loaded.as_ref())?;
        let origin = command.origin.clone();
        Ok((Recipe::of(command, what_if), origin))
    }

    /// The kubelet.service of an earlier installation is often still enabled, and fails for ever.
    fn rank(&self) -> impl Ord {
        let state = self.loaded.as_ref().map_or_else(Unit::default, |loaded| loaded.unit.clone());
        let (is_default, is_enabled) = (self.name == DEFAULT_UNIT, unit::is_enabled(&self.name));
        let is_failing = state.has_failed || state.keeps_restarting();
        let is_wanted = is_enabled || is_failing || state.seconds_since_start.is_some();
        let recency = state.seconds_since_start.map(Reverse);
        match self.is_up() {
            true => (true, true, true, true, None, !is_default),
            false => {
                (false, is_wanted, !(is_default && is_failing), is_enabled, recency, !is_default)
            }
        }
    }
}
