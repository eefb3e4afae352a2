//! Every fact that the checks read, as plain data.
//!
//! A snapshot is this, serialised. Stored snapshots must keep opening: add fields with defaults,
//! and never rename or remove one.

pub mod blame;
pub mod boot;
pub mod credentials;
mod fact;
mod host;
mod launch;
mod migrate;
mod need;
mod restate;
mod run;
pub mod snapshot;
pub mod start;
pub mod teardown;
pub mod trial;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use self::boot::NextBoot;
pub use self::fact::Fact;
use self::fact::bare;
pub use self::host::{Checkpoint, Host, InotifyShortage, Obstacle, Purpose, Sysctl, Unit};
pub use self::launch::{Launch, Origins, Presence};
pub use self::need::Need;
pub use self::run::{Caller, Hook, Mode, RunKind, Task};
use self::teardown::{Holder, Teardowns};
use self::trial::{Failure, Trial};
use crate::model::cgroups::Memberships;
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::pods::Container;
use crate::model::kubelet::{Settings, Version};
use crate::model::mounts::{Mount, MountTable, Tree};
use crate::model::path::BytePath;

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    /// The name under which the kubelet registers the node, unless a cloud provider chooses another.
    #[serde(default)]
    pub name: Option<String>,
    pub settings: Fact<Settings>,
    pub version: Fact<Version>,
    /// None when all that there is to judge is a saved mount table.
    pub live: Option<Live>,
    /// The mount table of the guard's own namespace.
    pub table: MountTable,
}

impl Node {
    /// The other mount namespaces, if they were read.
    pub fn namespaces(&self) -> &[Namespace] {
        self.live.as_ref().and_then(|live| live.namespaces.known()).map_or(&[], Vec::as_slice)
    }

    pub fn is_a_foreign_container(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.in_foreign_container)
    }

    pub fn tree(&self) -> Tree<'_> {
        Tree::with_others(
            &self.table.mounts,
            self.namespaces().iter().map(|namespace| &*namespace.table.mounts),
        )
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Live {
    pub run: RunKind,
    pub hook: Hook,
    /// The kubelet's unit waits for the guard, and systemd has not had to restart it.
    pub is_first_try: bool,
    /// The kubelet's unit gave the guard a mount namespace or a root directory of its own.
    #[serde(with = "bare", default = "Fact::empty")]
    pub sandboxed: Fact<bool>,
    /// The guard's mount namespace is not that of process 1.
    pub has_own_mount_namespace: bool,
    /// The guard ran in a container or a chroot that is not the kubelet's.
    pub in_foreign_container: bool,
    #[serde(default = "snapshot::empty_object")]
    pub kernel: Kernel,
    #[serde(with = "bare", default = "Fact::empty")]
    pub memberships: Fact<Memberships>,
    /// How many names /proc/self/cgroup has; the `0::` line counts as one. It comes with `memberships`.
    pub cgroup_names: usize,
    #[serde(default = "snapshot::empty_object")]
    pub cgroups: Cgroups,
    #[serde(default = "snapshot::empty_object")]
    pub runtime: Runtime,
    pub host: Host,
    /// None in a snapshot that does not say how the kubelet is started.
    pub launch: Option<Launch>,
    /// None if no unit starts the kubelet.
    pub unit: Fact<Option<Unit>>,
    /// None unless `systemctl daemon-reload` would change the kubelet's settings.
    pub after_reload: Option<AfterReload>,
    pub trial: Fact<Trial>,
    /// None if the kubelet's last start has not failed.
    pub failure: Fact<Option<Failure>>,
    pub presence: Fact<Presence>,
    /// Not read where no unit of systemd starts the kubelet.
    pub next_boot: Fact<NextBoot>,
    /// No kubelet has run here yet, and its configuration file is still missing.
    pub has_yet_to_join: bool,
    /// None if systemd does not run.
    pub systemd: Option<Systemd>,
    #[serde(with = "bare", default = "Fact::empty")]
    pub running_kubelet: Fact<Option<RunningKubelet>>,
    /// The kubelet's root directory with symbolic links followed, if it exists.
    #[serde(with = "bare", default = "Fact::empty")]
    pub real_root_dir: Fact<Option<BytePath>>,
    #[serde(with = "bare")]
    pub dead_mounts: Fact<Vec<DeadMount>>,
    /// Whether `dead_mounts` also covers the NFS mounts outside the kubelet's directory.
    pub has_probed_all_nfs: bool,
    /// `NAMESPACE/NAME` by UID. They only put names to findings.
    pub pod_names: BTreeMap<String, String>,
    /// The runtime's containers, which also only put names to findings.
    pub containers: Fact<Vec<Container>>,
    #[serde(default = "Fact::empty")]
    pub namespaces: Fact<Vec<Namespace>>,
    pub teardowns: Fact<Teardowns>,
    /// The processes that use the mounts of stuck pods.
    pub holders: Vec<Holder>,
    pub users_stacks: Fact<Vec<UsersStack>>,
    pub unfinished: Unfinished,
    /// An earlier look has seen a stack in a container alone.
    pub has_stack_in_a_container: bool,
}

/// The settings that the unit's files give, and the runtime that they name.
#[derive(Debug, Serialize, Deserialize)]
pub struct AfterReload {
    pub settings: Settings,
    pub runtime: Runtime,
}

/// Layers that came from the host, in the mount namespace of an ordinary user.
#[derive(Debug, Serialize, Deserialize)]
pub struct UsersStack {
    pub pid: u32,
    pub point: BytePath,
    pub depth: usize,
}

/// The directory that the layers of a collapsed stack showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collapsed {
    pub device: (u32, u32),
    pub root: BytePath,
}

impl Collapsed {
    pub fn is_source_of(&self, mount: &Mount) -> bool {
        mount.source() == (self.device, &self.root)
    }
}

/// A mount namespace other than the guard's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Namespace {
    pub name: NamespaceName,
    pub table: MountTable,
    /// The UID of the pod whose cgroup its process is in. It comes with `Live::containers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamespaceName {
    /// The number in `mnt:[N]`, if the guard may see it.
    pub inode: Option<u64>,
    /// A process in it. One that only a bind mount keeps alive has none.
    pub pid: Option<u32>,
}

impl fmt::Display for NamespaceName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(out, "the mount namespace of process {pid}"),
            None => write!(out, "mount namespace {}", self.inode.unwrap_or_default()),
        }
    }
}

/// What a run noted before it began, so that the next one can finish its work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unfinished {
    /// Half collapsed, a stack may be too shallow to be found again.
    pub stacks: Vec<BytePath>,
    /// Layers whose propagation was cut, and which are still there.
    pub cut: Vec<Mount>,
    /// The tmpfs of each leaked tree that was being unmounted one mount at a time.
    pub leaked_trees: Vec<Mount>,
    /// Stacks of which users' namespaces may have kept a copy.
    pub collapsed: Vec<Collapsed>,
    /// Layers that the kernel has refused to unmount, because a user namespace has inherited them.
    pub locked: Vec<Mount>,
    pub restrictions: Vec<Restriction>,
}

/// A mount that a collapse uncovers in a service's namespace, with the flags that it must get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restriction {
    pub namespace: NamespaceName,
    pub mount: Mount,
}

impl Unfinished {
    pub fn has_cut(&self, mount: &Mount) -> bool {
        self.cut.iter().any(|other| other.identity() == mount.identity())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// The controllers in /proc/cgroups, and whether each is enabled.
    #[serde(with = "bare", default = "Fact::empty")]
    pub controllers: Fact<BTreeMap<String, bool>>,
    /// The `cgroup_*` parameters of its command line.
    #[serde(with = "bare", default = "Fact::empty")]
    pub cgroup_parameters: Fact<Vec<String>>,
    /// Kernels before 4.9 have no limit.
    #[serde(with = "bare", default = "Fact::empty")]
    pub mount_max: Fact<Option<usize>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroups {
    /// The cgroups that were read, by hierarchy and by path from the top of the hierarchy.
    pub seen: BTreeMap<String, BTreeMap<BytePath, Cgroup>>,
    /// Why other cgroups could not be read, with the same keys.
    pub failed: BTreeMap<String, BTreeMap<BytePath, String>>,
    /// Whether `seen` has every stray.
    #[serde(default = "Fact::empty")]
    pub strays_listed: Fact<()>,
    #[serde(with = "bare")]
    pub other_pod_roots: Fact<Vec<BytePath>>,
    /// Each `cgroupRoot` under which pods run in the systemd driver's slices.
    pub roots_with_slices: Fact<Vec<String>>,
    #[serde(with = "bare", default = "Fact::empty")]
    pub pod_slice_is_active: Fact<bool>,
    /// The real-time processes outside the root cgroup.
    #[serde(with = "bare", default = "Fact::empty")]
    pub realtime_processes: Fact<Vec<String>>,
    /// Whether CONFIG_RT_GROUP_SCHED is in effect, with which they block the cpu controller.
    pub realtime_groups: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroup {
    pub exists: bool,
    /// Whether the cgroup or a descendant has a process.
    pub populated: Option<bool>,
    /// The id of one such process, where it keeps the cgroup from being removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<u32>,
    pub has_children: bool,
    /// cgroup.controllers and cgroup.subtree_control.
    pub controllers: Vec<String>,
    pub enabled: Vec<String>,
    /// The cgroup has processes of its own, so v2 lets it enable no controller for its children.
    pub is_occupied: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// The runtime's answer to RuntimeConfig.
    pub offered_driver: Option<Driver>,
    /// The driver that it uses, however that was learnt.
    pub driver: Option<Driver>,
    pub docker_driver: Option<Driver>,
    /// RuntimeConfig got no answer: the runtime does not run, is still starting, or could not be asked.
    pub is_silent: bool,
    /// Nothing listens on its socket, not even systemd.
    pub is_stopped: bool,
    /// Pods run in the systemd driver's slices alone.
    #[serde(with = "bare", default = "Fact::empty")]
    pub has_pods_in_slices: Fact<bool>,
    /// Why a runtime that seems to run could not be asked.
    pub trouble: Option<String>,
    pub in_other_mount_namespace: bool,
    /// Whether the runtime serves each version of the CRI.
    pub serves_v1: Fact<bool>,
    pub serves_v1alpha2: Fact<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Systemd {
    /// May be None where systemd is too new for its release to matter.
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
    /// The process runs the binary that is installed now, and so has that binary's version.
    pub is_installed_binary: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadMount {
    pub point: BytePath,
    pub kind: String,
    pub symptom: String,
    /// It gave no answer at all, not even an error.
    #[serde(default)]
    pub is_hung: bool,
}

impl DeadMount {
    pub fn is_hung_nfs(&self) -> bool {
        self.kind.starts_with("nfs") && self.is_hung
    }
}
