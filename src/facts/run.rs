//! What kind of run this is: who started the guard, and what it may do.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunKind {
    pub caller: Caller,
    pub task: Task,
}

/// The history stores these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caller {
    /// `fix --pre-start` or `exec`. The kubelet starts as soon as the guard ends.
    Hook,
    Timer,
    Watch,
    #[default]
    Operator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// The mode is `off`.
    Nothing,
    /// `watch` asks whether a change of the mount table needs a full look, up to once a second.
    Glance,
    #[default]
    Check,
    /// Repairs were asked for, but the settings forbid them.
    Report,
    Repair,
}

impl RunKind {
    pub const fn new(caller: Caller, task: Task) -> Self {
        Self { caller, task }
    }

    /// The same run under the setting `mode`.
    pub fn in_mode(self, mode: Mode) -> Self {
        let task = match (mode, self.task) {
            (Mode::Off, _) => Task::Nothing,
            (Mode::Report, Task::Repair) => Task::Report,
            (_, task) => task,
        };
        Self { task, ..self }
    }

    pub fn is_hook(self) -> bool {
        self.caller == Caller::Hook
    }

    /// No unit or operator waits for such a run, and a kubelet may start at any moment of it.
    pub fn is_in_background(self) -> bool {
        matches!(self.caller, Caller::Timer | Caller::Watch)
    }

    pub fn repairs(self) -> bool {
        self.task == Task::Repair
    }

    pub fn only_checks(self) -> bool {
        matches!(self.task, Task::Check | Task::Glance)
    }
}

/// The setting `MODE`. The strictest comes first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Do nothing
    Off,
    /// Change nothing, and never hold the kubelet back
    Report,
    #[default]
    Repair,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Report => "report",
            Self::Repair => "repair",
        }
    }
}

/// What the guard will do at the kubelet's next start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hook {
    /// Whether systemd runs the guard before the kubelet. None where systemd cannot be asked.
    pub is_loaded: Option<bool>,
    pub mode: Mode,
}

impl Hook {
    pub fn repairs(self) -> bool {
        self == Self { is_loaded: Some(true), mode: Mode::Repair }
    }

    /// How to get a repair that has to wait until no kubelet runs.
    pub fn advice(self) -> &'static str {
        match (self.is_loaded, self.mode) {
            (Some(true), Mode::Repair) => "Restarting the kubelet clears it and keeps the pods.",
            (None, Mode::Repair) => {
                "Restarting the kubelet clears it and keeps the pods, if the hook is installed. \
                 Otherwise stop the kubelet, run `kubelet-guard fix`, and start it again."
            }
            (Some(false), Mode::Repair) => {
                "Stop the kubelet, run `kubelet-guard fix`, and start it again. The pods keep running."
            }
            (_, Mode::Report | Mode::Off) => {
                "Stop the kubelet, run `kubelet-guard fix --mode repair`, and start it again. \
                 The pods keep running."
            }
        }
    }
}
