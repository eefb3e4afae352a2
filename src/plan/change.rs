//! A step that stands by itself. Its constructor is in the file of `repair/` that carries it out.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::{ActiveKubelet, Step};
use crate::facts::Node;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;

pub struct Change {
    /// The name in JSON and in metrics.
    pub op: &'static str,
    /// An imperative, such as "remove /sys/fs/cgroup/a".
    pub words: String,
    pub path: Option<BytePath>,
    pub units: Vec<String>,
    pub controllers: Vec<String>,
    act: Box<Act>,
}

type Act = dyn Fn(Circumstances) -> Result<()> + Send + Sync;

/// What a change may consult while it is carried out.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    /// What the change was planned from.
    pub node: &'a Node,
    pub deadline: Deadline,
    pub find_kubelet: FindKubelet<'a>,
}

/// Searches anew for a kubelet that runs.
pub type FindKubelet<'a> = &'a (dyn Fn() -> Option<ActiveKubelet> + Sync);

impl Change {
    pub fn new(
        op: &'static str,
        words: String,
        act: impl Fn(Circumstances) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            op,
            words,
            path: None,
            units: Vec::new(),
            controllers: Vec::new(),
            act: Box::new(act),
        }
    }

    pub fn on_path(self, path: BytePath) -> Self {
        Self { path: Some(path), ..self }
    }

    pub fn on_units(self, units: Vec<String>) -> Self {
        Self { units, ..self }
    }

    pub fn on_controllers(self, controllers: Vec<String>) -> Self {
        Self { controllers, ..self }
    }

    pub fn carry_out(&self, circumstances: Circumstances) -> Result<()> {
        (self.act)(circumstances)
    }
}

impl From<Change> for Step {
    fn from(change: Change) -> Self {
        Self::Other(Arc::new(change))
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.words)
    }
}
