//! The facts that take time to read, and so are read only for a check that asks for them.

use crate::model::cgroups::names::PodTree;
use crate::model::path::BytePath;

/// A request for a fact. Equal requests are met once, in the order of the variants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Whether an inotify instance is left, and a watch. Closing an instance is slow, so this comes
    /// first and overlaps the rest.
    Inotify {
        tries_a_watch: bool,
    },
    Swap,
    Sysctls,
    Kmsg,
    UserNamespace,
    /// The node's CPUs and memory.
    Hardware,
    /// The checkpoints in the kubelet's directory.
    Checkpoints(BytePath),
    /// The kubelet's ports, address and files, as far as a trial cannot see them.
    Obstacles,
    /// The kubelet's certificates.
    Credentials,
    /// What would keep systemd from starting the kubelet's unit.
    UnitStart,
    /// The settings that the unit's files give, if systemd has yet to load them.
    AfterReload,
    /// How the kubelet's last start has ended.
    Failure,
    /// Whether a kubelet is up.
    Presence,
    /// Whether the runtime serves the CRI of older kubelets.
    OldCri,
    /// systemd's release, and the kubelet's mount scopes.
    Scopes,
    /// The cgroups that mounts other than the canonical ones show.
    MountedCgroups,
    /// A cgroup and its ancestors, in each of the kubelet's hierarchies.
    Cgroup(BytePath),
    /// The cgroups that a kubelet with the systemd driver would take for its pod root.
    Strays(PodTree),
    /// Whether pods run in the systemd driver's slices alone, under this `cgroupRoot`.
    PodsInSlices(String),
    /// Under which roots pods run in slices, whatever the flags say.
    RootsWithSlices,
    /// Pod roots other than this one that have processes.
    OtherPodRoots(BytePath),
    /// Whether systemd holds this slice, the pod root's, active.
    PodSlice(String),
    PodProcesses,
    RealtimeProcesses,
    /// Which remote filesystems under the kubelet's directory, and which NFS mounts anywhere, do not answer.
    DeadMounts(BytePath),
    /// The pods in the kubelet's directory that cannot be torn down, and their cgroups.
    Teardowns(BytePath, Option<PodTree>),
    /// The processes that use these mounts, each given by its id and its mount point.
    Holders(Vec<(u32, BytePath)>),
    /// What the next boot will start, and what it will not bring back.
    NextBoot,
    /// The table of every other mount namespace. This may take most of the run's time, so only
    /// what builds on it, or must be fresh, comes later.
    Namespaces,
    /// The pods' names, their containers' volumes, and which of the namespaces that were read are theirs.
    Pods,
    /// What users' namespaces have kept of the stacks that were collapsed.
    UsersStacks,
    /// Read last, so that the answer is fresh when repairs begin.
    RunningKubelet,
}
