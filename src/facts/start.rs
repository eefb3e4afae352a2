//! What keeps systemd from starting the kubelet's unit, and what is wrong with a path that a start needs.

use serde::{Deserialize, Serialize};

use crate::model::path::BytePath;
use crate::model::systemd::unit::LoadFault;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitStart {
    pub unit: String,
    /// Of the unit as systemd has loaded it.
    pub faults: Vec<UnitFault>,
    /// None unless the unit's files have changed since.
    pub reload: Option<Reload>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reload {
    /// The files that are new, edited or gone, as far as that can be told.
    pub changed: Vec<BytePath>,
    /// Of the unit as its files have it.
    pub faults: Vec<UnitFault>,
}

/// `file` is the one of the unit's files that has the setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnitFault {
    NotLoaded(LoadFault),
    Dependency { unit: String, fault: LoadFault, required_by: String, file: Option<BytePath> },
    Path { setting: String, path: UnusablePath, file: Option<BytePath> },
}

impl UnitFault {
    pub fn is_certain(&self) -> bool {
        !matches!(self, Self::Path { path, .. } if path.may_be_prepared)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnusablePath {
    pub path: BytePath,
    pub fault: PathFault,
    /// A command that runs earlier in the start may make it usable.
    pub may_be_prepared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PathFault {
    Missing,
    /// `link` is the path or one of its parents. `target` is where the path would lead.
    DanglingLink {
        link: BytePath,
        target: BytePath,
    },
    NotADirectory,
    NotAFile,
    ReadOnly,
    Full,
    NotExecutable,
    OnNoexecMount,
    /// The shell of a script, or the dynamic linker.
    MissingInterpreter(BytePath),
    /// Neither an ELF file nor a script.
    NotAProgram,
    CutShort,
    OtherArchitecture,
    NotAKubelet,
    /// It is a kubelet, but `--version` fails.
    DoesNotRun,
}
