//! What a kubelet's refusal points at. Only names and places are kept, never a value.

use serde::{Deserialize, Serialize};

use super::start::UnusablePath;
use crate::model::path::BytePath;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Blame {
    pub settings: Vec<Setting>,
    /// The files of its settings that the fatal line names.
    pub files: Vec<BytePath>,
    /// A file that the kubelet misses, or a credential provider that it cannot run.
    pub unusable: Option<UnusablePath>,
    /// Its configuration file, and the files that have its flags.
    pub sources: Vec<BytePath>,
}

/// A flag, a key or a feature gate that the kubelet is really given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    File(BytePath),
    WhatIf,
    /// No file is known to have it.
    Command,
}
