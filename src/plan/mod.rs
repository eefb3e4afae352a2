//! What the checks decide: findings, and the actions that would mend them.

use serde::Serialize;

use crate::facts::Scope;
use crate::model::mounts::Index;
use crate::model::path::BytePath;

/// In the order in which findings are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
    Unknown,
    Info,
}

impl Severity {
    pub const ALL: [Self; 4] = [Self::Error, Self::Warning, Self::Unknown, Self::Info];

    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::Info => "info",
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    /// Filled in by the runner of the checks.
    pub check: &'static str,
    /// Tells the findings of one check apart from one look to the next.
    pub subject: String,
    pub severity: Severity,
    /// Starting the kubelet would harm running pods.
    pub harm: bool,
    pub summary: String,
    pub details: Vec<String>,
    /// What to do about it now.
    pub remedy: String,
    /// How to keep it from coming back, which still holds after a repair.
    pub prevention: String,
    pub actions: Vec<Action>,
    pub fixed: bool,
    pub lacks: Option<Lack>,
}

/// What would turn an `unknown` into a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lack {
    KubeletVersion,
    LiveNode,
}

impl Finding {
    pub fn new(severity: Severity, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self {
            check: "",
            subject: summary.clone(),
            severity,
            harm: false,
            summary,
            details: Vec::new(),
            remedy: String::new(),
            prevention: String::new(),
            actions: Vec::new(),
            fixed: false,
            lacks: None,
        }
    }

    pub fn error(summary: impl Into<String>) -> Self {
        Self::new(Severity::Error, summary)
    }

    pub fn harm(summary: impl Into<String>) -> Self {
        Self { harm: true, ..Self::error(summary) }
    }

    pub fn warning(summary: impl Into<String>) -> Self {
        Self::new(Severity::Warning, summary)
    }

    pub fn unknown(summary: impl Into<String>) -> Self {
        Self::new(Severity::Unknown, summary)
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn detail(self, line: impl Into<String>) -> Self {
        self.details([line.into()])
    }

    /// Adds the first few of `lines`, and says how many are left out.
    pub fn details<I>(mut self, lines: I) -> Self
    where
        I: IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
    {
        const SHOWN: usize = 8;
        let lines = lines.into_iter();
        let more = lines.len().saturating_sub(SHOWN);
        self.details.extend(lines.take(SHOWN));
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
        remedy.into_iter().chain([&*self.prevention]).filter(|it| !it.is_empty())
    }

    pub fn actions(self, actions: Vec<Action>) -> Self {
        Self { actions, ..self }
    }
}

#[derive(Debug, PartialEq)]
pub struct Action {
    pub step: Step,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `mounts` are all that go, the one on `path` first. A spare layer lies on its like.
    Unmount {
        path: BytePath,
        mounts: Casualties,
        is_spare_layer: bool,
    },
    /// `cgroup` is named from the mount on `hierarchy`.
    CreateCgroup {
        hierarchy: BytePath,
        cgroup: BytePath,
    },
    RemoveCgroup {
        path: BytePath,
    },
    EnableControllers {
        path: BytePath,
        controllers: Vec<String>,
    },
    StartSlice {
        unit: String,
    },
    ClearScopes {
        scopes: Vec<Scope>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Casualty {
    /// In the table that was judged.
    #[serde(skip)]
    pub index: Index,
    pub id: u32,
}

/// Most unmounts take one mount, and there can be as many of them as the table has lines.
#[derive(Clone, Debug, PartialEq)]
pub enum Casualties {
    One(Casualty),
    Many(Box<[Casualty]>),
}

impl std::ops::Deref for Casualties {
    type Target = [Casualty];

    fn deref(&self) -> &[Casualty] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Planned,
    Done,
    Failed(std::sync::Arc<str>),
    Refused(std::sync::Arc<str>),
}

impl Action {
    pub fn planned(step: Step) -> Self {
        Self { step, status: Status::Planned }
    }

    pub fn refused(self, reason: &str) -> Self {
        Self { status: Status::Refused(reason.into()), ..self }
    }

    pub fn is_planned(&self) -> bool {
        self.status == Status::Planned
    }
}

impl Step {
    pub const OPS: [&str; 6] =
        ["unmount", "mkdir", "rmdir", "enable-controllers", "start-slice", "clear-scopes"];

    pub fn op(&self) -> &'static str {
        Self::OPS[match self {
            Self::Unmount { .. } => 0,
            Self::CreateCgroup { .. } => 1,
            Self::RemoveCgroup { .. } => 2,
            Self::EnableControllers { .. } => 3,
            Self::StartSlice { .. } => 4,
            Self::ClearScopes { .. } => 5,
        }]
    }

    pub fn path(&self) -> Option<BytePath> {
        match self {
            Self::CreateCgroup { hierarchy, cgroup } => Some(hierarchy.join(&**cgroup)),
            Self::Unmount { path, .. }
            | Self::RemoveCgroup { path }
            | Self::EnableControllers { path, .. } => Some(path.clone()),
            Self::StartSlice { .. } | Self::ClearScopes { .. } => None,
        }
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use crate::model::words::{count, list};
        match self {
            Self::Unmount { path, mounts, .. } => match &mounts[..] {
                [only] => write!(out, "unmount {path} (mount {})", only.id),
                all => write!(out, "unmount {path} ({} mounts)", all.len()),
            },
            Self::CreateCgroup { hierarchy, cgroup } => {
                write!(out, "create {}", hierarchy.join(&**cgroup))
            }
            Self::RemoveCgroup { path } => write!(out, "remove {path}"),
            Self::EnableControllers { path, controllers } => {
                write!(out, "enable {} for the children of {path}", list(controllers))
            }
            Self::StartSlice { unit } => write!(out, "start {unit}"),
            Self::ClearScopes { scopes } => write!(out, "clear {}", count(scopes.len(), "scope")),
        }
    }
}

impl Status {
    pub const NAMES: [&str; 4] = ["planned", "done", "failed", "refused"];

    pub fn name(&self) -> &'static str {
        Self::NAMES[self.position()]
    }

    /// In `NAMES`.
    pub fn position(&self) -> usize {
        match self {
            Self::Planned => 0,
            Self::Done => 1,
            Self::Failed(_) => 2,
            Self::Refused(_) => 3,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Failed(reason) | Self::Refused(reason) => Some(reason),
            Self::Planned | Self::Done => None,
        }
    }
}
