//! Every fact that the checks read, as plain data.
//!
//! A snapshot is this, serialised. Stored snapshots must keep opening: add fields with defaults,
//! and never rename or remove one.

pub mod snapshot;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::cgroups::Memberships;
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::{Settings, Version};
use crate::model::mounts::MountTable;
use crate::model::path::BytePath;

/// A fact, or why it could not be had.
pub type Known<T> = Result<T, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub settings: Known<Settings>,
    pub version: Known<Version>,
    /// Absent when all that there is to judge is a saved mount table.
    pub live: Option<Live>,
    pub table: MountTable,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Live {
    pub role: Role,
    /// The guard was given a mount namespace of its own by the kubelet's unit.
    pub sandboxed: bool,
    pub kernel: Kernel,
    pub memberships: Memberships,
    /// How many names /proc/self/cgroup has; the `0::` line counts as one.
    pub cgroup_names: usize,
    pub cgroups: Cgroups,
    pub runtime: Runtime,
    /// Absent if systemd does not run.
    pub systemd: Option<Systemd>,
    /// Looked for only where a cgroup hierarchy has several mounts.
    pub running_kubelet: Option<RunningKubelet>,
    /// The kubelet's root directory, with symbolic links followed.
    pub real_root_dir: Option<BytePath>,
    /// Absent if the volumes were not probed.
    pub dead_mounts: Option<Vec<DeadMount>>,
    /// `NAMESPACE/NAME` by UID, for pods whose volumes are stacked.
    pub pod_names: BTreeMap<String, String>,
    /// Looked for only on stacks, and on stacked leaks.
    pub foreign_mounts: Option<Known<Vec<ForeignMount>>>,
    /// The paths of stacks that an earlier run was killed while collapsing.
    pub unfinished_stacks: Vec<BytePath>,
}

/// Another namespace's own mount on a directory that is stacked here, once for each parent that
/// it has or may come to have.
#[derive(Debug, Serialize, Deserialize)]
pub struct ForeignMount {
    pub pid: u32,
    pub point: BytePath,
    pub on_device: (u32, u32),
    pub on_directory: BytePath,
    pub parent_shared: Option<u32>,
    pub parent_master: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Manual,
    /// The kubelet starts as soon as the guard ends.
    PreStart,
    /// Run by the timer. A kubelet may start at any moment.
    Periodic,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// The controllers in /proc/cgroups, and whether each is enabled.
    pub controllers: BTreeMap<String, bool>,
    /// The `cgroup_*` parameters of its command line.
    pub cgroup_parameters: Vec<String>,
    pub mount_max: Option<usize>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroups {
    /// By hierarchy, and by path from its top. One that could not be read is absent.
    pub seen: BTreeMap<String, BTreeMap<BytePath, Cgroup>>,
    /// Other pod roots that have processes. Looked for only where cgroupRoot is not `/`.
    pub other_pod_roots: Option<Vec<BytePath>>,
    /// systemd holds the pod root's slice active. Asked only where its directory is missing.
    pub pod_slice_is_active: bool,
    /// Real-time processes outside the root cgroup. Looked for only where v2's cpu is off.
    pub realtime_processes: Vec<String>,
    /// Whether CONFIG_RT_GROUP_SCHED is in effect, with which they block that controller.
    pub realtime_groups: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroup {
    pub exists: bool,
    /// Whether it or a descendant has a process.
    pub populated: Option<bool>,
    pub has_children: bool,
    /// cgroup.controllers and cgroup.subtree_control.
    pub controllers: Vec<String>,
    pub enabled: Vec<String>,
    /// It has processes of its own, so v2 lets it enable no controller for its children.
    pub is_occupied: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// Its answer to RuntimeConfig.
    pub offered_driver: Option<Driver>,
    /// The driver that it uses, however that was learnt.
    pub driver: Option<Driver>,
    pub docker_driver: Option<Driver>,
    /// It does not run, or could not be asked.
    pub is_silent: bool,
    /// Pods run in the systemd driver's slices alone. Looked for only where the runtime is silent and
    /// the configured driver is cgroupfs.
    pub has_pods_in_slices: bool,
    /// Why a runtime that seems to run could not be asked.
    pub trouble: Option<String>,
    pub in_other_mount_namespace: bool,
}

impl Runtime {
    /// What a kubelet that asks will hear. It waits for a runtime that the guard found silent.
    pub fn likely_offer(&self) -> Option<Driver> {
        self.offered_driver.or(self.has_pods_in_slices.then_some(Driver::Systemd))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Systemd {
    /// It may be absent where systemd is too new for it to matter.
    pub release: Option<u32>,
    pub link_is_in_effect: bool,
    /// The kubelet's transient mount scopes.
    pub scopes: Vec<Scope>,
    pub scopes_trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub unit: String,
    pub failed: bool,
    pub populated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunningKubelet {
    pub pid: u32,
    /// It runs the binary that is installed now, so the version is its own.
    pub is_installed_binary: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadMount {
    pub point: BytePath,
    pub kind: String,
    pub symptom: String,
}
