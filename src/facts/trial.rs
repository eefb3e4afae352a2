//! What the kubelet itself has said: in a trial, and at its last start.

use serde::{Deserialize, Serialize};

use super::blame::Blame;
use crate::model::kubelet::Complaint;
use crate::model::kubelet::checkpoint::Kind;

/// The kubelet's own words, which may hold a secret. They are never stored: safety rule 10.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quote(pub Option<String>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub outcome: Outcome,
    #[serde(skip)]
    pub quote: Quote,
    /// What the kubelet's fatal line complains of.
    #[serde(default)]
    pub complaints: Vec<Complaint>,
    /// The outcome is that of the kubelet without these files.
    pub refused_checkpoints: Vec<RefusedCheckpoint>,
    #[serde(default)]
    pub blame: Blame,
    /// The keys of its configuration that the kubelet does not know.
    #[serde(default)]
    pub ignored_keys: Vec<String>,
    /// The trial of the command in the unit's files, if systemd has loaded another.
    #[serde(default)]
    pub after_reload: Option<Box<Trial>>,
}

/// Each reason is in the guard's words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Passed,
    /// Names the part of its settings that the kubelet refuses.
    Refused(String),
    /// The sandbox may be the cause.
    Inconclusive(String),
    NotTried(String),
    /// The settings have only just changed, and are tried once they have been still for a minute.
    Postponed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedCheckpoint {
    pub kind: Kind,
    pub inode: u64,
    #[serde(skip)]
    pub quote: Quote,
}

/// How the kubelet's last start has ended, if its unit has failed or keeps restarting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// What its fatal line complains of.
    pub complaints: Vec<Complaint>,
    /// The kubelet's binary, its command or a file of its settings has changed since that start.
    pub has_changed_since: bool,
    #[serde(skip)]
    pub quote: Quote,
}

impl Trial {
    /// Whether the kubelet has judged its inputs. Any other trial is one to make again.
    pub fn has_verdict(&self) -> bool {
        matches!(self.outcome, Outcome::Passed | Outcome::Refused(_))
            && self.after_reload.as_deref().is_none_or(Self::has_verdict)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.outcome, Outcome::Refused(_))
            || !self.refused_checkpoints.is_empty()
            || self.after_reload.as_deref().is_some_and(Self::is_refusal)
    }
}

impl From<Outcome> for Trial {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}
