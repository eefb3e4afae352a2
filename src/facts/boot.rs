//! How the node will be after its next boot, where that differs from now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Fact;
use super::trial::Outcome;
use crate::model::boot::containerd::Configuration;
use crate::model::kubelet::Settings;
use crate::model::path::BytePath;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NextBoot {
    pub unstarted: Vec<Unstarted>,
    pub swap: Vec<Swap>,
    /// The values that the kubelet will find. A sysctl whose value cannot be known is left out.
    pub sysctls: BTreeMap<String, i64>,
    pub lost: Vec<Lost>,
    pub missing_devices: Vec<MissingDevice>,
    /// Whether anything starts the runtime. False also if its unit is not known.
    pub starts_the_runtime: bool,
    /// Not read for other runtimes, nor while containerd runs with the files that it has now.
    pub containerd: Fact<Containerd>,
    /// None if the kubelet will have the command that it has now.
    pub other_command: Option<OtherCommand>,
    /// The kubelet could be tried, and none runs with the settings that it has now.
    pub has_new_settings: bool,
}

/// The unit of the kubelet, its launcher or its runtime, which the boot does not start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unstarted {
    pub unit: String,
    pub why: WhyUnstarted,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhyUnstarted {
    /// Without an [Install] section, `systemctl enable` does nothing.
    Disabled {
        has_install_section: bool,
    },
    /// It is disabled, and came up by itself at this boot. What started it may be gone.
    MayBeStartedByAProgram,
    Masked,
    /// Its file is in /run.
    Gone,
    /// It requires this unit, which will be masked or gone.
    Requires {
        unit: String,
        is_masked: bool,
    },
    /// systemd could not load it, or dropped its job, and the sandbox may be the cause.
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Swap {
    pub unit: String,
    /// None if a service's command turns it on.
    pub area: Option<BytePath>,
}

/// A path that the kubelet's start needs, and that will not be there.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Lost {
    pub path: BytePath,
    pub place: Place,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    Tmpfs {
        /// Set if the path is a symbolic link.
        target: Option<BytePath>,
        /// The unit that would make it, if the boot started that.
        maker: Option<String>,
    },
    /// The boot does not make the mount on `point`.
    Mount { point: BytePath, source: MountSource },
    /// The kubelet's cgroup root, or a reserved cgroup that it enforces.
    Cgroup { is_reserved: bool },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MountSource {
    /// fstab or a unit has the mount, but nothing asks for it.
    Unit,
    Directory(BytePath),
    LoopFile(BytePath),
    /// A filesystem of this type.
    Disk(String),
    Network(String),
}

/// A mount without which the boot stops in emergency mode.
#[derive(Debug, Serialize, Deserialize)]
pub struct MissingDevice {
    pub unit: String,
    pub device: BytePath,
    pub point: BytePath,
    pub fstab_line: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Containerd {
    pub configuration: Configuration,
    pub main_file: BytePath,
    /// The last of its files that has `disabled_plugins`, and the last that has `SystemdCgroup`.
    pub file_with_plugins: Option<BytePath>,
    pub file_with_driver: Option<BytePath>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OtherCommand {
    /// The drop-ins and optional environment files that will be gone.
    pub without: Vec<BytePath>,
    pub settings: Fact<Settings>,
    /// None if it cannot be tried, or has been with the unit's files as they are now.
    pub trial: Option<Outcome>,
}
