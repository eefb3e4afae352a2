//! How the kubelet is started, and where the guard learnt each part of that.

use serde::{Deserialize, Serialize};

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
    /// The kubelet joins the mount namespace that this file pins, and so has the guard.
    pub mount_namespace: Option<BytePath>,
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
