//! A step of a repair, and its status.

use std::fmt;
use std::sync::Arc;

use super::Step;
use crate::facts::{Fact, Hook, Live, RunningKubelet};
use crate::model::words::count;

#[derive(Clone, Debug)]
pub struct Action {
    pub step: Step,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Planned,
    Done,
    Failed(Reason),
    Refused(Reason),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The step takes two system calls, and a volume that is mounted between them would be lost.
    KubeletRuns(ActiveKubelet),
    /// The layers that repeat lie under a different mount.
    Buried,
    /// A new plan may succeed.
    TableChanged,
    OutOfTime,
    /// The kernel lets nobody unmount what a user namespace has inherited.
    Locked,
    Other(Arc<str>),
}

/// A kubelet that runs, or may be running, and so keeps a repair waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActiveKubelet {
    /// None if a kubelet is only assumed.
    pub pid: Option<u32>,
    /// What a restart of the kubelet would run.
    pub hook: Hook,
}

impl ActiveKubelet {
    /// Returns None only if a search has found no kubelet, and none can start during this run.
    pub fn of(live: &Live, search: &Fact<Option<RunningKubelet>>) -> Option<Self> {
        let pid = match search {
            Fact::Known(None) if !live.run.is_in_background() => return None,
            Fact::Known(found) => found.as_ref().map(|kubelet| kubelet.pid),
            Fact::NotRead | Fact::Failed(_) => None,
        };
        Some(Self { pid, hook: live.hook })
    }
}

impl fmt::Display for ActiveKubelet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            None => write!(out, "a kubelet may be running"),
            // The kernel's number for a process that the guard cannot see.
            Some(0) => write!(out, "a kubelet is running in another PID namespace"),
            Some(pid) => write!(out, "a kubelet is running as process {pid}"),
        }
    }
}

impl Action {
    pub fn planned(step: Step) -> Self {
        Self { step, status: Status::Planned }
    }

    pub fn refused(self, reason: impl Into<Reason>) -> Self {
        Self { status: Status::Refused(reason.into()), ..self }
    }

    pub fn is_planned(&self) -> bool {
        self.status == Status::Planned
    }

    pub fn is_done(&self) -> bool {
        self.status == Status::Done
    }

    /// Whether both share a line of the report, as the layers of one stack do.
    pub fn belongs_with(&self, next: &Self) -> bool {
        let (Some(one), Some(other)) = (self.step.duplicate(), next.step.duplicate()) else {
            return false;
        };
        self.status == next.status
            && one.target().shows_same(other.target())
            && match (one.namespace, other.namespace) {
                (None, None) => one.target().point == other.target().point,
                (ours, theirs) => ours.is_some() && theirs.is_some(),
            }
    }

    /// What `actions`, which belong together, unmount.
    pub fn describe_layers(actions: &[impl std::borrow::Borrow<Self>]) -> Option<String> {
        let unmounts: Vec<_> =
            actions.iter().map(|action| action.borrow().step.duplicate()).collect::<Option<_>>()?;
        let first = unmounts.first()?;
        let path = &first.target().point;
        let layers = match actions[0].borrow().status {
            Status::Refused(_) => "the duplicate layers".into(),
            _ => count(unmounts.iter().map(|unmount| unmount.layers()).sum(), "duplicate layer"),
        };
        Some(
            match (first.namespace, unmounts.chunk_by(|a, b| a.namespace == b.namespace).count()) {
                (None, _) => format!("{layers} on {path}"),
                (Some(namespace), 1) => format!("{layers} on {path} in {namespace}"),
                (Some(_), namespaces) => format!("{layers} in {namespaces} other mount namespaces"),
            },
        )
    }
}

impl Status {
    pub const NAMES: [&str; 4] = ["planned", "done", "failed", "refused"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Done => "done",
            Self::Failed(_) => "failed",
            Self::Refused(_) => "refused",
        }
    }

    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Failed(reason) | Self::Refused(reason) => Some(reason),
            Self::Planned | Self::Done => None,
        }
    }
}

impl Reason {
    /// Whether a later run may succeed with no change to the mounts.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::KubeletRuns(_) | Self::TableChanged | Self::OutOfTime)
    }

    pub fn is_running_kubelet(&self) -> bool {
        matches!(self, Self::KubeletRuns(_))
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self::Other(text.into())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::KubeletRuns(kubelet) => {
                return write!(
                    out,
                    "{kubelet}, and a volume that it mounts meanwhile could be lost"
                );
            }
            Self::Buried => "a different mount lies on top of the repeated ones",
            Self::TableChanged => "the mount table changed after it was judged",
            Self::OutOfTime => "time ran out; the next run goes on from here",
            Self::Locked => {
                "the kernel locks the mounts that a user namespace has inherited; \
                 they go when the container is restarted"
            }
            Self::Other(text) => text,
        })
    }
}

impl std::error::Error for Reason {}
