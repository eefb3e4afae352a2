//! How the kubelet is started, and where the guard learnt each part of that.

use serde::{Deserialize, Serialize};

use super::Unit;
use crate::model::path::BytePath;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// None if no kubelet was found.
    pub launcher: Option<String>,
    pub origins: Origins,
    /// The launcher is one that the guard does not know, and hides the flags.
    pub is_opaque: bool,
    /// The launcher starts the runtime, and stops it again.
    pub has_own_runtime: bool,
    /// The launcher is set to run no kubelet on this node, as on a server without an agent.
    pub has_no_kubelet: bool,
    /// The kubelet joins the mount namespace that this file pins, and so has the guard.
    pub mount_namespace: Option<BytePath>,
}

impl Launch {
    /// Whether the main process of the unit is the kubelet itself.
    pub fn is_direct(&self) -> bool {
        self.launcher.as_deref() == Some("systemd") && !self.is_opaque
    }

    /// Whether a program stands between the unit and the kubelet, and may be up without it.
    pub fn is_indirect(&self) -> bool {
        self.is_opaque
            || !matches!(self.launcher.as_deref(), None | Some("systemd" | "command" | "process"))
    }
}

/// Whether a kubelet is up, by its own sockets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Presence {
    pub is_up: bool,
    /// For how long its launcher's unit has been up.
    pub launcher_seconds: Option<u64>,
}

impl Presence {
    pub fn is_overdue(&self) -> bool {
        !self.is_up && self.launcher_seconds > Some(Unit::SETTLED_AFTER_SECONDS)
    }
}

/// Units, files and processes, in words for people.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origins {
    pub command_line: Vec<String>,
    pub configuration: Vec<String>,
    pub version: Option<String>,
    pub runtime_endpoint: Option<String>,
}
