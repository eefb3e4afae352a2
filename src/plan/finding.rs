//! The result of a check: a fault, a doubt or a note.

use serde::Serialize;

use super::{Action, Cause};
use crate::facts::trial::Quote;
use crate::model::kubelet::Complaint;
use crate::model::kubelet::pods::{Pod, Volume};
use crate::model::words::first_few;

/// The gravest comes first, as in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
    Unknown,
    Info,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::Info => "info",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    /// Filled in by the runner of the checks.
    pub check: &'static str,
    pub cause: Cause,
    /// Tells findings of one cause apart, from one look to the next: a path, a port or a pod's UID.
    pub key: String,
    pub severity: Severity,
    /// Starting the kubelet would harm running pods.
    pub harm: bool,
    /// This and the other sentences are for people alone.
    pub summary: String,
    pub details: Vec<String>,
    /// The kubelet's own words. They may hold a secret, so few reports show them: safety rule 10.
    pub quote: Option<String>,
    /// What the kubelet has complained of, if the finding reports that.
    pub complaints: Vec<Complaint>,
    /// Takes this finding's place if every check that could explain its complaints has passed.
    pub if_cleared: Option<Box<Finding>>,
    /// What to do about it now.
    pub remedy: String,
    /// How to keep it from coming back, which still holds after a repair.
    pub prevention: String,
    pub actions: Vec<Action>,
    pub pods: Vec<InvolvedPod>,
    pub fixed: bool,
    /// Filled in by the runner of the checks.
    pub outlasts_reboot: bool,
    pub lacks: Option<Lack>,
}

/// A pod that a finding names.
#[derive(Clone, Debug, PartialEq)]
pub struct InvolvedPod {
    pub role: PodRole,
    pub pod: Pod,
    pub container: Option<String>,
    /// For a culprit, the Bidirectional volume and the one inside it.
    pub volumes: Vec<Volume>,
    pub note: Option<NoteToOwner>,
}

/// What the owner of a culprit is told. It names no other pod, and asks for no access to the node.
#[derive(Clone, Debug, PartialEq)]
pub struct NoteToOwner {
    pub problem: String,
    pub advice: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PodRole {
    /// The pod's volumes cause the fault.
    Culprit,
    /// A mount of its own keeps the repair from going ahead.
    Blocker,
    /// The pod's volume shows other files than its own, or cannot be torn down.
    Victim,
    /// The pod's volume is mounted where it should not be.
    Source,
}

impl InvolvedPod {
    pub fn new(role: PodRole, pod: Pod) -> Self {
        Self { role, pod, container: None, volumes: Vec::new(), note: None }
    }
}

/// What would turn an `unknown` into a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lack {
    KubeletVersion,
    /// The check does not apply to a saved table.
    LiveNode,
    /// The release that wrote the snapshot did not read the fact.
    NewerSnapshot,
    /// The check, or the part that matters most, was left out of this run.
    Attempt,
}

impl Finding {
    pub fn new(cause: Cause, severity: Severity, summary: impl Into<String>) -> Self {
        Self {
            check: "",
            cause,
            key: String::new(),
            severity,
            harm: false,
            summary: summary.into(),
            details: Vec::new(),
            quote: None,
            complaints: Vec::new(),
            if_cleared: None,
            remedy: String::new(),
            prevention: String::new(),
            actions: Vec::new(),
            pods: Vec::new(),
            fixed: false,
            outlasts_reboot: true,
            lacks: None,
        }
    }

    pub fn error(cause: Cause, summary: impl Into<String>) -> Self {
        Self::new(cause, Severity::Error, summary)
    }

    pub fn harm(cause: Cause, summary: impl Into<String>) -> Self {
        Self { harm: true, ..Self::error(cause, summary) }
    }

    pub fn warning(cause: Cause, summary: impl Into<String>) -> Self {
        Self::new(cause, Severity::Warning, summary)
    }

    pub fn unknown(cause: Cause, summary: impl Into<String>) -> Self {
        Self::new(cause, Severity::Unknown, summary)
    }

    pub fn about(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    pub fn complaining_of(self, complaints: &[Complaint]) -> Self {
        Self { complaints: complaints.to_vec(), ..self }
    }

    pub fn quoting(self, quote: &Quote) -> Self {
        Self { quote: quote.0.clone(), ..self }
    }

    pub fn detail(self, line: impl Into<String>) -> Self {
        self.details([line.into()])
    }

    /// Adds the first few of `lines`, and says how many are left out.
    pub fn details<I>(mut self, lines: I) -> Self
    where
        I: IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
    {
        let mut lines = lines.into_iter();
        self.details.extend(first_few(&mut lines));
        let more = lines.len();
        self.details.extend((more > 0).then(|| format!("and {more} more")));
        self
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    pub fn prevention(self, prevention: impl Into<String>) -> Self {
        Self { prevention: prevention.into(), ..self }
    }

    /// What is left for the operator to do.
    pub fn advice(&self) -> impl Iterator<Item = &str> {
        let remedy = Some(&*self.remedy).filter(|_| !self.fixed);
        remedy.into_iter().chain([&*self.prevention]).filter(|advice| !advice.is_empty())
    }

    /// Whether the finding is `unknown` because of the kind of file that was judged.
    pub fn is_beyond_the_file(&self) -> bool {
        matches!(self.lacks, Some(Lack::LiveNode | Lack::NewerSnapshot))
    }

    /// Whether two looks have found the same fault.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.check, self.cause, &self.key) == (other.check, other.cause, &other.key)
    }

    /// Tells faults apart over time, in a form that is short and the same in every release. The pods
    /// count, because the kernel gives a new pod's volume the device number that an old one had.
    pub fn subject_hash(&self) -> u64 {
        let causes =
            self.pods.iter().filter(|pod| matches!(pod.role, PodRole::Culprit | PodRole::Source));
        let subject = causes.fold(format!("{} {}", self.cause.id, self.key), |subject, cause| {
            subject + &cause.pod.uid
        });
        const_fnv1a_hash::fnv1a_hash_str_64(&subject)
    }

    /// Whether the finding has a repair, and all of the repair is done.
    pub fn is_carried_out(&self) -> bool {
        !self.actions.is_empty() && self.actions.iter().all(Action::is_done)
    }

    pub fn pods(mut self, pods: impl IntoIterator<Item = InvolvedPod>) -> Self {
        self.pods.extend(pods);
        self
    }

    pub fn actions(self, actions: Vec<Action>) -> Self {
        Self { actions, ..self }
    }
}
