//! What the kubelet asks of the node besides its cgroups and mounts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Fact;
use super::credentials::Credentials;
use super::start::{UnitStart, UnusablePath};
use crate::model::kubelet::checkpoint::{Hardware, Kind, State};
use crate::model::path::BytePath;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub swap_areas: Fact<Vec<BytePath>>,
    /// The sysctls that the kubelet sets, by their dotted names.
    pub sysctls: Fact<BTreeMap<String, Sysctl>>,
    /// Why /dev/kmsg cannot be opened, if it cannot.
    pub kmsg_error: Fact<Option<String>>,
    pub in_user_namespace: Fact<bool>,
    pub inotify: Fact<Option<InotifyShortage>>,
    pub checkpoints: Fact<Vec<Checkpoint>>,
    pub hardware: Fact<Hardware>,
    pub has_pod_processes: Fact<bool>,
    /// The id of one process in a pod.
    pub pod_process: Option<u32>,
    pub obstacles: Fact<Vec<Obstacle>>,
    /// Those of the kubelet that the unit's files give, if systemd has yet to load them.
    pub obstacles_after_reload: Option<Vec<Obstacle>>,
    pub credentials: Fact<Credentials>,
    /// None if systemd has no unit for the kubelet.
    pub unit_start: Fact<Option<UnitStart>>,
}

/// What stops a kubelet on the node, and cannot be seen from the sandbox of its trial.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    PortInUse {
        port: u16,
        holder: Option<(u32, BytePath)>,
    },
    ForeignAddress(IpAddr),
    ReadOnlyRootDir,
    FullRootDir,
    MissingResolvConf(BytePath),
    /// `port` and `readOnlyPort` are the same.
    PortTwice(u16),
    Binary {
        path: UnusablePath,
        is_installed: bool,
    },
    Directory(Purpose, UnusablePath),
    /// Pods' logs cannot be written, though their directory is there.
    NoRoomForLogs(UnusablePath),
    /// cAdvisor finds no device for the root directory, which is on this mount.
    UnknownDisk {
        point: BytePath,
        filesystem: String,
    },
    SystemCgroupsAtTheRoot,
    /// On cgroup v1. `kind` is `kube` or `system`, and `reserved` is in bytes.
    ReservationExceeded {
        kind: String,
        cgroup: BytePath,
        reserved: u64,
    },
}

/// What the kubelet wants a directory for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Root,
    Certificates,
    DevicePlugins,
    ContainerLogs,
    PodLogs,
    LockFile,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sysctl {
    pub value: i64,
    pub is_writable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InotifyShortage {
    /// The sysctl that is used up, and its value.
    pub limit: String,
    pub value: Option<u64>,
    /// The programs of root that hold the most, each with its count.
    pub holders: Vec<(BytePath, usize)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub kind: Kind,
    pub inode: u64,
    pub state: State,
    /// A command of the kubelet's unit names the file, as one that deletes it at each start does.
    #[serde(default)]
    pub is_handled_by_the_unit: bool,
}

/// The systemd unit that starts the kubelet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unit {
    pub name: String,
    /// 0 if it has none.
    pub main_pid: u32,
    pub has_failed: bool,
    pub is_stopped: bool,
    /// A start is under way.
    pub is_starting: bool,
    /// The kubelet has ended, and systemd will start it again.
    pub awaits_restart: bool,
    /// Automatic ones, since it was last started by hand. systemd counts them from release 235.
    pub restarts: Option<u64>,
    pub seconds_since_start: Option<u64>,
    pub delegates_cpuset: bool,
    /// The last main process ended with a status other than 0. An old systemd keeps that during the next start.
    pub has_exited_badly: bool,
    /// Whether starting it starts a container runtime too.
    pub starts_a_runtime: Option<bool>,
}

impl Unit {
    /// Longer than a kubelet takes to fail and be started again.
    pub const SETTLED_AFTER_SECONDS: u64 = 120;

    pub fn is_settled(&self) -> bool {
        self.seconds_since_start > Some(Self::SETTLED_AFTER_SECONDS)
    }

    pub fn keeps_restarting(&self) -> bool {
        self.awaits_restart || self.restarts >= Some(2) && !self.is_settled() && !self.is_stopped
    }

    /// Whether the start that is under way follows one that failed.
    pub fn is_retrying(&self) -> bool {
        self.restarts.map_or(self.has_exited_badly, |restarts| restarts > 0)
    }

    /// Before release 235 only the journal tells a kubelet that has just started from a crash loop.
    pub fn may_be_in_a_crash_loop(&self) -> bool {
        let is_young =
            self.seconds_since_start.is_some_and(|age| age <= Self::SETTLED_AFTER_SECONDS);
        self.restarts.is_none() && is_young && !self.is_stopped
    }

    pub fn is_up(&self) -> bool {
        self.main_pid != 0 && !self.keeps_restarting()
    }
}
