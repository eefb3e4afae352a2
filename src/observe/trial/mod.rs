//! Asking the kubelet itself whether it takes its settings, by starting it in a sandbox.

mod inputs;
mod observer;
mod schedule;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::inputs::{Inputs, path_flag, working_directory};
pub use self::schedule::Schedule;
use super::command::CommandLine;
use crate::facts::trial::{Outcome, Quote, RefusedCheckpoint, Trial};
use crate::model::kubelet::refusal::{self, Reading};
use crate::model::kubelet::{Complaint, DEFAULT_ROOT_DIR, log, matcher};
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::{namespace, process, progress};
use crate::sandbox::{Answers, Contents, Ending, Sandbox, Transcript};

/// What a kubelet prints once it has taken its settings, if it does not exit at its cgroups.
const PASSED: &[&str] = &[
    // This kubelet makes no cgroups.
    "Starting Kubelet Plugin Manager",
    // An old kubelet asks systemd for its first cgroup, panics for want of systemd, and runs on.
    "systemd cgroup manager not available",
];

/// A real kubelet whose whole command is known.
#[derive(Clone)]
pub struct Candidate {
    pub command: CommandLine,
    pub binary: PathBuf,
    /// The process under whose root the command's paths lie, if that is not the guard's.
    pub process: Option<u32>,
}

impl Candidate {
    pub fn run(&self, runtime: &Answers, run: Deadline) -> Trial {
        progress::set("trying the kubelet's settings", 0);
        let deadline = run.for_wait(Wait::Trial);
        self.try_until_settled(runtime, deadline)
            .unwrap_or_else(|error| Outcome::NotTried(format!("{error:#}")).into())
    }

    /// A checkpoint counts as refused only if the kubelet gets further without it.
    fn try_until_settled(&self, runtime: &Answers, deadline: Deadline) -> Result<Trial> {
        let guard =
            File::open(process::OWN_EXECUTABLE).context("cannot open the guard's own binary")?;
        let kubelet = File::open(&self.binary)
            .with_context(|| format!("cannot open {}", BytePath::from_path(&self.binary)))?;
        let mut contents = self.with_inputs(|inputs| inputs.contents(guard, kubelet))?;
        let mut refused: Vec<RefusedCheckpoint> = Vec::new();
        loop {
            let Transcript { log, ending } =
                self.sandbox(&contents, runtime).run(PASSED, deadline)?;
            let line = log::fatal_line(&log).filter(|_| ending == Ending::Exited);
            if let Some(Reading::Suspects(kind)) = line.as_deref().map(refusal::read) {
                let (file, inode) = self.with_inputs(|inputs| {
                    let file = inputs.checkpoint(kind);
                    (file.clone(), fs::symlink_metadata(file).map(|stat| stat.ino()))
                })?;
                if let (Some(_), Ok(inode)) = (contents.files.remove(&file), inode) {
                    refused.push(RefusedCheckpoint { kind, inode, quote: Quote(line) });
                    continue;
                }
                refused.retain(|checkpoint| checkpoint.kind != kind);
            } else if line.is_none() && ending != Ending::SaidTheLine {
                refused.pop();
            }
            let outcome = self.outcome(ending, line.as_deref());
            let quote = Quote(
                line.filter(|_| matches!(outcome, Outcome::Refused(_) | Outcome::Inconclusive(_))),
            );
            let complaints =
                quote.0.iter().flat_map(|line| matcher::complaints_in(line, || true)).collect();
            return Ok(Trial { outcome, quote, complaints, refused_checkpoints: refused });
        }
    }

    fn sandbox<'a>(&'a self, contents: &'a Contents, runtime: &'a Answers) -> Sandbox<'a> {
        Sandbox {
            contents,
            arguments: &self.command.arguments,
            environment: &self.command.environment,
            runtime,
            thresholds: super::eviction::thresholds(),
        }
    }

    fn outcome(&self, ending: Ending, fatal_line: Option<&str>) -> Outcome {
        let inconclusive = |why: &str| Outcome::Inconclusive(why.into());
        let line = match (ending, fatal_line) {
            (Ending::SaidTheLine, _) => return Outcome::Passed,
            (Ending::OutOfTime, _) => {
                return inconclusive("it did not get through its start in time");
            }
            (Ending::OutOfMemory, _) => return inconclusive("it took too much memory"),
            (Ending::Exited, None) => return inconclusive("it exited without a fatal line"),
            (Ending::Exited, Some(line)) => line,
        };
        let words_for =
            |part: Option<Complaint>| part.and_then(Complaint::refused_part).unwrap_or("to run");
        match refusal::read(line) {
            Reading::ReachedTheCgroups => Outcome::Passed,
            Reading::ReachedDocker => Outcome::NotTried(
                "with dockershim, it is tried only up to its connection to Docker".into(),
            ),
            Reading::Refuses(part) => Outcome::Refused(words_for(Some(part)).into()),
            Reading::Misses { part, file } if self.is_missing_at_a_start(file) => {
                Outcome::Refused(format!("{}, because a file is missing", words_for(part)))
            }
            _ => inconclusive("it failed for a reason that the sandbox may have caused"),
        }
    }

    /// Another command of the unit may make the file at each start.
    fn is_missing_at_a_start(&self, file: &str) -> bool {
        let file = working_directory(&self.command).join(file);
        let is_missing = self.with_inputs(|_| fs::exists(&file).is_ok_and(|exists| !exists));
        is_missing.unwrap_or(false) && self.command.preparations.is_empty()
    }

    /// Before `kubeadm join`, the unit fails for want of its configuration, and is meant to.
    pub fn has_yet_to_join(&self) -> bool {
        let root_dir = path_flag(&self.command, "--root-dir").unwrap_or(DEFAULT_ROOT_DIR.into());
        let is_missing = |path: &Path| fs::exists(path).is_ok_and(|exists| !exists);
        self.process.is_none()
            && path_flag(&self.command, "--config").is_some_and(|file| is_missing(&file))
            && is_missing(&root_dir.join("pods"))
            // A node that has lost the kubelet's directory still has its credentials, or a link to the disk.
            && path_flag(&self.command, "--kubeconfig").is_none_or(|file| is_missing(&file))
            && !(root_dir.is_symlink() && is_missing(&root_dir))
    }

    /// When the binary or a file of the settings was last changed, in seconds since 1970.
    pub fn last_change(&self) -> Result<i64> {
        self.with_inputs(|inputs| inputs.last_change())
    }

    fn with_inputs<T: Send>(&self, work: impl FnOnce(Inputs) -> T + Send) -> Result<T> {
        let work = || work(Inputs::of(self));
        match self.process {
            Some(pid) => {
                namespace::run_at_root_of(pid, work).context("cannot see the kubelet's files")
            }
            None => Ok(work()),
        }
    }
}
