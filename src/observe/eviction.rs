//! The eviction thresholds of the kubelets that run now, which no sandbox may bring the node near.

use std::path::PathBuf;

use super::kubelet::Kubelet;
use super::launchers::{WhatIf, running};
use super::{age, config, kubelets};
use crate::model::kubelet::eviction::Thresholds;
use crate::model::kubelet::flags::Flags;
use crate::os::namespace;
use crate::os::trust::{self, Standing};

/// A kubelet that starts later reaches its evictions only after a healthy trial has ended.
pub fn thresholds() -> Thresholds {
    let unknown = || Thresholds::default().uncertain();
    let Ok(running) = kubelets::all(&Kubelet::default()) else { return unknown() };
    let each = running.into_iter().map(|pid| of_process(pid).unwrap_or_else(unknown));
    each.fold(Thresholds::default(), Thresholds::and)
}

fn of_process(pid: u32) -> Option<Thresholds> {
    if trust::standing(pid) != Standing::Trusted {
        return None;
    }
    let (recipe, _) = running::recipe(pid, &WhatIf::default())?;
    let inputs = recipe.inputs.ok()?;
    let thresholds = Thresholds::of(&inputs);
    // A launcher with a built-in kubelet may have had other options when it started.
    let is_certain = recipe.command.is_some() && has_read_these_files(pid, &inputs.flags)?;
    Some(if is_certain { thresholds } else { thresholds.uncertain() })
}

fn has_read_these_files(pid: u32, flags: &Flags) -> Option<bool> {
    let started = age::start_of(pid).ok()?;
    let is_older = |file: &PathBuf| age::last_change(file).is_ok_and(|changed| changed <= started);
    let are_all_older = || {
        let drop_ins = flags.config_dir.as_deref().map(config::drop_in_files).transpose().ok()?;
        let named = flags.config.iter().chain(&flags.config_dir);
        Some(named.chain(drop_ins.iter().flatten()).all(is_older))
    };
    namespace::run_at_root_of(pid, are_all_older).ok()?
}
