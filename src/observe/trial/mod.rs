//! Asking the kubelet itself whether it takes its settings, by starting it in a sandbox.

mod attempt;
mod blame;
mod inputs;
mod observer;
mod schedule;
mod stand_ins;
mod users;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::attempt::Attempt;
use self::inputs::Inputs;
pub use self::observer::confirm_a_sandbox_can_be_made;
pub use self::schedule::Schedule;
pub use self::stand_ins::STAND_INS;
use super::command::CommandLine;
use super::{age, processes};
use crate::facts::Fact;
use crate::facts::trial::{Outcome, Trial};
use crate::model::kubelet::DEFAULT_ROOT_DIR;
use crate::os::deadline::{Deadline, Wait};
use crate::os::{namespace, progress, reach};
use crate::sandbox::Answers;

/// A real kubelet whose whole command is known.
#[derive(Clone)]
pub struct Candidate {
    pub command: CommandLine,
    pub binary: PathBuf,
    /// The process under whose root the command's paths lie, if that is not the guard's.
    pub process: Option<u32>,
    /// The kubelet that the unit's files give, if systemd has yet to load them.
    next: Option<Box<Fact<Candidate>>>,
}

impl Candidate {
    pub fn new(command: CommandLine, binary: PathBuf, process: Option<u32>) -> Self {
        Self { command, binary, process, next: None }
    }

    fn followed_by(&self, next: Option<Fact<Self>>) -> Self {
        Self { next: next.map(Box::new), ..self.clone() }
    }

    fn after_reload(&self) -> Option<&Self> {
        self.next.as_ref()?.known()
    }

    pub fn run(&self, runtime: &Answers, run: Deadline) -> Trial {
        let attempt = |candidate, follows_a_pass| {
            progress::set("trying the kubelet's settings", 0);
            Attempt { candidate, runtime, deadline: run.for_wait(Wait::Trial), follows_a_pass }
                .run()
        };
        let trial = attempt(self, false);
        let after_reload = self.next.as_ref().and_then(|next| match next.get() {
            Ok(next) if next.has_the_command_of(self) => None,
            Ok(next) => Some(attempt(next, trial.outcome == Outcome::Passed)),
            Err(why) => Some(Outcome::NotTried(why.into()).into()),
        });
        Trial { after_reload: after_reload.map(Box::new), ..trial }
    }

    /// Whether a trial of one answers for the other. A unit decides which files are made for it.
    fn has_the_command_of(&self, other: &Self) -> bool {
        let of = |candidate: &Self| {
            let service = candidate.command.start.as_ref().map(|unit| unit.service.clone());
            let start = service.map(|each| (each.directories, each.mounts, each.credentials));
            let commands = candidate.command.start.iter().flat_map(|unit| unit.commands_to_come());
            let commands: Vec<_> = commands.map(|command| command.words.clone()).collect();
            (Inputs::of(candidate).fingerprint_of_the_command(), start, commands)
        };
        of(self) == of(other)
    }

    /// Whether a kubelet is up that was started with this very command, and from these very files.
    pub fn is_what_runs(&self) -> bool {
        let unit = self.command.start.as_ref().map(|start| &start.unit).filter(|unit| unit.is_up());
        let Some(pid) = self.process.or(unit.map(|unit| unit.main_pid)) else { return false };
        let has_the_arguments = processes::command_line(pid)
            .is_ok_and(|words| words.ends_with(&self.command.arguments));
        let is_newer = |started| self.with_inputs(|inputs| inputs.are_older_than(started));
        !self.command.what_if.is_asked()
            && has_the_arguments
            && age::start_of(pid).is_ok_and(|started| is_newer(started).unwrap_or(true))
    }

    /// Before `kubeadm join`, the unit fails for want of its configuration, and is meant to.
    pub fn has_yet_to_join(&self) -> bool {
        let flag = |name| self.command.kubelet_path(name).map(|path| self.command.source_of(&path));
        let root_dir = flag("--root-dir").unwrap_or(DEFAULT_ROOT_DIR.into());
        let is_missing = |path: &Path| reach::exists(path).is_ok_and(|exists| !exists);
        self.process.is_none()
            && flag("--config").is_some_and(|file| is_missing(&file))
            && is_missing(&root_dir.join("pods"))
            // A node that has lost the kubelet's directory still has its credentials, or a link to the disk.
            && flag("--kubeconfig").is_none_or(|file| is_missing(&file))
            && !(is_missing(&root_dir) && root_dir.is_symlink())
    }

    /// When the binary or a file of the settings was last changed, in seconds since 1970.
    pub fn last_change(&self) -> Result<i64> {
        self.with_inputs(|inputs| inputs.last_change())
    }

    pub(super) fn with_inputs<T: Send>(&self, work: impl FnOnce(Inputs) -> T + Send) -> Result<T> {
        self.at_its_root(|| work(Inputs::of(self)))
    }

    /// Runs `work` where paths mean what they do to this kubelet.
    pub fn at_its_root<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        match self.process {
            Some(pid) => {
                namespace::run_at_root_of(pid, work).context("cannot see the kubelet's files")
            }
            None => Ok(work()),
        }
    }
}
