//! Whether this run tries the kubelet, and what keeps a kubelet from being tried.

use anyhow::{Result, anyhow, ensure};

use super::schedule;
use crate::facts::trial::{Outcome, Trial};
use crate::facts::{Fact, Node};
use crate::model::kubelet::Version;
use crate::model::mounts::MountTable;
use crate::observe::{KubeletSource, Observer, runtime, version};

const MOST_MOUNTS_FOR_A_TRIAL: usize = 20_000;

pub fn confirm_a_sandbox_can_be_made(table: &MountTable) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "that needs root");
    ensure!(table.incomplete.is_none(), "the mount table could not be read");
    // A sandbox begins as a copy of the mount table.
    ensure!(
        table.mounts.len() <= MOST_MOUNTS_FOR_A_TRIAL,
        "there were more than {MOST_MOUNTS_FOR_A_TRIAL} mounts when this run began"
    );
    Ok(())
}

impl Observer {
    /// Whether this run is one that tries the kubelet. A healthy start never waits for that.
    pub fn is_to_try_the_kubelet(&self) -> bool {
        match &self.kubelet.loaded {
            _ if self.trial != Fact::NotRead => false,
            Some(loaded) if loaded.waits_for_the_guard() => loaded.unit.is_retrying(),
            _ => !self.run.is_hook(),
        }
    }

    /// Later observations have the outcome too.
    pub fn try_the_kubelet(&mut self, source: &KubeletSource, node: &mut Node) {
        // A kubelet that has crashed once will probably start, and a trial would only delay that.
        if self.run.is_hook() && !self.kubelet.loaded.as_ref().is_some_and(schedule::note_restart) {
            return;
        }
        let trial = self.trial_of(source, node).unwrap_or_else(|error| {
            let why = format!("{error:#}");
            // A what-if without an answer must not exit with status 0.
            let is_asked = source.what_if.is_asked()
                || source.version.is_some_and(Version::is_newer_than_known);
            Trial::from(if is_asked { Outcome::Inconclusive(why) } else { Outcome::NotTried(why) })
        });
        self.trial = Fact::Known(trial);
        node.live.iter_mut().for_each(|live| live.trial = self.trial.clone());
    }

    fn trial_of(&self, source: &KubeletSource, node: &Node) -> Result<Trial> {
        ensure!(!node.is_a_foreign_container(), "the guard runs in another container");
        let candidate = self.kubelet.candidate.get().map_err(|why| anyhow!("{why}"))?;
        ensure!(!self.has_yet_to_join(), "the node has yet to join a cluster");
        confirm_a_sandbox_can_be_made(&node.table)?;
        if let Some(stated) = source.version {
            let real = version::first_of(&self.kubelet.version_sources, self.deadline);
            if real.map_or(stated.is_newer_than_known(), |real| !real.version.has_minor_of(stated))
            {
                let why =
                    format!("the node's kubelet is not {stated}; name one with --kubelet-binary");
                return Ok(Outcome::Inconclusive(why).into());
            }
        }
        // If systemd does not say whether a reload is owed, the look at the obstacles reports that.
        let next = self.kubelet.after_reload(self.deadline).ok().flatten();
        let candidate = &candidate.followed_by(next.map(|next| next.candidate.clone()));
        let try_now = || {
            candidate.run(
                &runtime::answers(self.settings(), &self.runtime, self.deadline),
                self.deadline,
            )
        };
        let trial = source.schedule.trial(
            candidate,
            self.kubelet.unit.known().and_then(Option::as_ref),
            source.what_if.is_asked() || self.kubelet.is_given,
            try_now,
        )?;
        match trial.outcome {
            Outcome::NotTried(why) if source.what_if.is_asked() => Err(anyhow!(why)),
            _ => Ok(trial),
        }
    }
}
