//! One trial of one kubelet: its runs in the sandbox, and what their ending shows.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Candidate, blame};
use crate::facts::start::{PathFault, UnusablePath};
use crate::facts::trial::{Outcome, Quote, RefusedCheckpoint, Trial};
use crate::model::kubelet::refusal::{self, Reading};
use crate::model::kubelet::{Complaint, ignored, log, matcher};
use crate::model::path::BytePath;
use crate::model::systemd::syntax::Environment;
use crate::observe::command::flag_name;
use crate::observe::{eviction, paths, preparations};
use crate::os::deadline::Deadline;
use crate::os::{process, reach};
use crate::sandbox::{Answers, Contents, Ending, Sandbox, Transcript};

/// What a kubelet prints once it has taken its settings, if it does not exit at its cgroups.
const PASSED: &[&str] = &[
    // This kubelet makes no cgroups.
    "Starting Kubelet Plugin Manager",
    // An old kubelet asks systemd for its first cgroup, panics for want of systemd, and runs on.
    "systemd cgroup manager not available",
];

const PLAIN_CONFIG_FILE: &str = "/.trial/plain.yaml";
/// What every kubelet takes, on any node and without an API server.
const PLAIN_CONFIG: &str = "\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failCgroupV1: false
failSwapOn: false
";

pub struct Attempt<'a> {
    pub candidate: &'a Candidate,
    pub runtime: &'a Answers,
    pub deadline: Deadline,
    /// The kubelet has just passed a trial with the settings that it has now.
    pub follows_a_pass: bool,
}

/// An outcome, and the file that it is about.
struct Verdict(Outcome, Option<UnusablePath>);

impl Attempt<'_> {
    pub fn run(&self) -> Trial {
        self.try_until_settled()
            .unwrap_or_else(|error| Outcome::NotTried(format!("{error:#}")).into())
    }

    /// A checkpoint counts as refused only if the kubelet gets further without it.
    fn try_until_settled(&self) -> Result<Trial> {
        let candidate = self.candidate;
        let kubelet = reach::open(&candidate.binary)
            .with_context(|| format!("cannot open {}", BytePath::from_path(&candidate.binary)))?;
        let empty = Contents::new(kubelet)?;
        let mut contents = candidate.with_inputs(|inputs| inputs.contents(empty))?;
        let arguments = with_a_readable_log(&candidate.command.arguments);
        let mut refused: Vec<RefusedCheckpoint> = Vec::new();
        loop {
            let Transcript { log, ending } = self.start(&contents, &arguments)?;
            let line = log::fatal_line(&log).filter(|_| ending == Ending::Exited);
            if let Some(Reading::Suspects(kind)) = line.as_deref().map(refusal::read) {
                let (file, inode) = candidate.with_inputs(|inputs| {
                    let file = inputs.checkpoint(kind);
                    (file.clone(), reach::symlink_metadata(&file).map(|stat| stat.ino()))
                })?;
                if let (Some(_), Ok(inode)) = (contents.files.remove(&file), inode) {
                    refused.push(RefusedCheckpoint { kind, inode, quote: Quote(line) });
                    continue;
                }
                refused.retain(|checkpoint| checkpoint.kind != kind);
            } else if line.is_none() && ending != Ending::Started {
                refused.pop();
            }
            let trial = self.conclude(contents, ending, line)?;
            return Ok(Trial {
                refused_checkpoints: refused,
                ignored_keys: ignored::keys(&log),
                ..trial
            });
        }
    }

    fn start(&self, contents: &Contents, arguments: &[OsString]) -> Result<Transcript> {
        // Where systemd could not be asked, the PATH that it gives to every service is missing.
        let mut environment = Environment::from([(b"PATH".into(), process::DEFAULT_PATH.into())]);
        environment.extend(self.candidate.command.environment.clone());
        let (environment, thresholds) = (&environment, eviction::thresholds());
        Sandbox { contents, arguments, environment, runtime: self.runtime, thresholds }
            .run(PASSED, self.deadline)
    }

    fn conclude(&self, contents: Contents, ending: Ending, line: Option<String>) -> Result<Trial> {
        let Verdict(outcome, unusable) = match (ending, &line) {
            (Ending::Started, _) => Outcome::Passed.into(),
            (Ending::OutOfTime, _) => self.doubt("it did not get through its start in time"),
            (Ending::OutOfMemory, _) => self.doubt("it took too much memory"),
            (Ending::Exited, None) => self.doubt("it exited without a fatal line"),
            (Ending::Exited, Some(line)) => self.verdict_on(line, contents)?,
        };
        let Some(line) =
            line.filter(|_| matches!(outcome, Outcome::Refused(_) | Outcome::Inconclusive(_)))
        else {
            return Ok(outcome.into());
        };
        let complaints = matcher::complaints_in(&line, || true);
        let part = complaints.iter().copied().find(|complaint| complaint.is_of_the_settings());
        let blame = match outcome {
            Outcome::Refused(_) => {
                self.candidate.with_inputs(|inputs| blame::of(&inputs, &line, part, unusable))?
            }
            _ => Default::default(),
        };
        Ok(Trial { quote: Quote(Some(line)), complaints, blame, ..outcome.into() })
    }

    fn verdict_on(&self, line: &str, contents: Contents) -> Result<Verdict> {
        const SANDBOX: &str = "it failed for a reason that the sandbox may have caused";
        const DENIED: &str = "permission denied";
        let has_the_real_answer = self.runtime.version.is_some() && self.runtime.driver.is_none();
        Ok(match refusal::read(line) {
            Reading::ReachedTheCgroups => Outcome::Passed.into(),
            Reading::ReachedDocker => Outcome::NotTried(
                "with dockershim, it is tried only up to its connection to Docker".into(),
            )
            .into(),
            Reading::Refuses(Complaint::RuntimeConfig) if !has_the_real_answer => {
                self.doubt(SANDBOX)
            }
            Reading::Refuses(part @ Complaint::CredentialProviders) => {
                match self.unusable_provider()? {
                    Some((path, fault)) => self.verdict_on_file(Some(part), &path, fault)?,
                    None if line.contains(DENIED) => self.doubt(SANDBOX),
                    None => refusal_of(Some(part), "").into(),
                }
            }
            Reading::Refuses(part) => refusal_of(Some(part), "").into(),
            Reading::Misses { part, file } => {
                let command = &self.candidate.command;
                let file = command.source_of(&command.absolute(file));
                match self.candidate.at_its_root(|| paths::absence(&file))? {
                    Ok(Some(fault)) => self.verdict_on_file(part, &file, fault)?,
                    _ => self.doubt(SANDBOX),
                }
            }
            Reading::Unlisted if self.are_the_settings_at_fault(line, contents) => {
                Outcome::Refused("its settings".into()).into()
            }
            Reading::Unlisted | Reading::Suspects(_) | Reading::Other => self.doubt(SANDBOX),
        })
    }

    fn doubt(&self, why: &str) -> Verdict {
        match self.has_an_in_tree_cloud_provider() {
            true => Outcome::NotTried(
                "it is tried only up to its first question to its cloud provider".into(),
            ),
            false => Outcome::Inconclusive(why.into()),
        }
        .into()
    }

    fn has_an_in_tree_cloud_provider(&self) -> bool {
        let provider = self.candidate.command.kubelet_flag("--cloud-provider");
        provider.is_some_and(|name| !matches!(name.as_bytes(), b"" | b"external" | [b'-', ..]))
    }

    fn unusable_provider(&self) -> Result<Option<(PathBuf, PathFault)>> {
        let is_seen_at_the_start = |fault: &PathFault| {
            matches!(
                fault,
                PathFault::Missing | PathFault::DanglingLink { .. } | PathFault::NotAFile
            )
        };
        self.candidate.with_inputs(|inputs| {
            inputs.providers.into_iter().find_map(|program| {
                let fault =
                    paths::as_a_program(&program).ok().flatten().filter(is_seen_at_the_start);
                let fault =
                    fault.or_else(|| paths::lack_of_permission_to_run(&program).ok().flatten())?;
                Some((program, fault))
            })
        })
    }

    /// The file has `fault` now, but the unit's start may see to that.
    fn verdict_on_file(
        &self,
        part: Option<Complaint>,
        file: &Path,
        fault: PathFault,
    ) -> Result<Verdict> {
        let name = BytePath::from_path(file);
        let is_missing = matches!(fault, PathFault::Missing | PathFault::DanglingLink { .. });
        Ok(match preparations::lasting(&self.candidate.command, file, Some(fault), self.deadline) {
            Ok(None) => Outcome::NotTried(format!("{name} is made only as its unit starts")).into(),
            Ok(Some(lasting)) if !lasting.may_be_prepared => Verdict(
                refusal_of(part, if is_missing { ", because a file is missing" } else { "" }),
                Some(lasting),
            ),
            Ok(Some(_)) => Outcome::Inconclusive(format!(
                "it needs {name}, which a command of its unit may provide"
            ))
            .into(),
            Err(error) => Outcome::Inconclusive(format!("{error:#}")).into(),
        })
    }

    /// No list of fatal lines is complete. A line that shows nothing of the sandbox is a refusal if
    /// the same kubelet passes there with other settings, unless one runs with these very ones.
    fn are_the_settings_at_fault(&self, line: &str, mut contents: Contents) -> bool {
        if self.has_an_in_tree_cloud_provider() {
            return false;
        } else if self.follows_a_pass {
            return true;
        } else if !matcher::complaints_in(line, || true).is_empty() || self.candidate.is_what_runs()
        {
            // A complaint that is known is for its own check to judge.
            return false;
        }
        contents.files.insert(PLAIN_CONFIG_FILE.into(), PLAIN_CONFIG.into());
        self.start(&contents, &self.plain_arguments(&contents)).is_ok_and(
            |Transcript { log, ending }| {
                let line = log::fatal_line(&log);
                ending == Ending::Started
                    || line.as_deref().map(refusal::read) == Some(Reading::ReachedTheCgroups)
            },
        )
    }

    fn plain_arguments(&self, contents: &Contents) -> Vec<OsString> {
        let command = &self.candidate.command;
        // As in `hyperkube kubelet`.
        let subcommand =
            command.arguments.first().filter(|word| !word.as_bytes().starts_with(b"-"));
        let assignment =
            |flag: &str, value: &[u8]| OsString::from_vec([flag.as_bytes(), value].concat());
        let runtime = command.kubelet_flag("--container-runtime");
        let socket = contents.sockets.first().map(|socket| socket.as_os_str().as_bytes());
        (subcommand.cloned().into_iter())
            .chain([assignment("--config=", PLAIN_CONFIG_FILE.as_bytes())])
            .chain(["--root-dir=/.trial/plain".into(), "--cert-dir=/.trial/plain/pki".into()])
            .chain(runtime.map(|kind| assignment("--container-runtime=", kind.as_bytes())))
            .chain(socket.map(|path| assignment("--container-runtime-endpoint=unix://", path)))
            .collect()
    }
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        Self(outcome, None)
    }
}

fn refusal_of(part: Option<Complaint>, reason: &str) -> Outcome {
    Outcome::Refused(format!(
        "{}{reason}",
        part.and_then(Complaint::refused_part).unwrap_or("to run")
    ))
}

/// Only its header marks a line as fatal. The flag stays, for a kubelet from 1.26 on to refuse.
fn with_a_readable_log(arguments: &[OsString]) -> Vec<OsString> {
    // 1.25 exits if its last word is this flag without a value, and so must its trial.
    let lacks_a_value = |position: usize, word: &OsString| {
        position + 1 == arguments.len() && !word.as_encoded_bytes().contains(&b'=')
    };
    let replace = |(position, word): (usize, &OsString)| match flag_name(word).as_deref() {
        Some("--skip-headers") if !lacks_a_value(position, word) => "--skip-headers=false".into(),
        _ => word.clone(),
    };
    arguments.iter().enumerate().map(replace).collect()
}
