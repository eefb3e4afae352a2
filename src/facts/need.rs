//! The facts that take time to read, and so are read only for a check that declares them.

use crate::model::cgroups::names::PodTree;
use crate::model::path::BytePath;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Whether an inotify instance is left, and a watch. It is first so that its slow end overlaps the rest.
    Inotify {
        tries_a_watch: bool,
    },
    /// Whether pods run in the systemd driver's slices alone, under this `cgroupRoot`.
    PodsInSlices(String),
    /// A cgroup and its ancestors, in each of the kubelet's hierarchies.
    Cgroup(BytePath),
    /// The cgroups that mounts other than the canonical ones show.
    MountedCgroups,
    /// The cgroups that a kubelet with the systemd driver would take for its pod root.
    Strays(PodTree),
    /// Under which roots pods run in slices, whatever the flags say.
    RootsWithSlices,
    /// Pod roots other than this one that have processes.
    OtherPodRoots(BytePath),
    /// Whether systemd holds the pod root's slice, which has this name, active.
    PodSlice(String),
    RealtimeProcesses,
    /// systemd's release, and the kubelet's mount scopes.
    Scopes,
    /// Which remote filesystems under this directory, and which NFS mounts anywhere, do not answer.
    DeadMounts(BytePath),
    /// The table of every other mount namespace.
    Namespaces,
    /// What users' namespaces have kept of the stacks that were collapsed.
    UsersStacks,
    /// The pods' names, their containers' volumes, and which namespaces are theirs.
    Pods,
    RunningKubelet,
    Swap,
    Sysctls,
    Kmsg,
    UserNamespace,
    /// Whether the runtime serves the CRI of older kubelets.
    OldCri,
    /// The kubelet's checkpoints in this directory.
    Checkpoints(BytePath),
    Hardware,
    PodProcesses,
    Obstacles,
    /// The pods in this directory of the kubelet's that cannot be torn down, and their cgroups.
    Teardowns(BytePath, Option<PodTree>),
    /// The processes that use these mounts, each given by its id and its mount point.
    Holders(Vec<(u32, BytePath)>),
    /// How the kubelet's last start has ended.
    Failure,
}
