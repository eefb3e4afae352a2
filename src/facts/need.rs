//! The facts that take time to read, and so are read only for a check that declares them.

use std::fmt;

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

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PodsInSlices(_) => write!(out, "which driver's cgroups the running pods have"),
            Self::Cgroup(cgroup) => write!(out, "the cgroup {cgroup}"),
            Self::MountedCgroups => write!(out, "the cgroups that further mounts show"),
            Self::Strays(pods) => write!(out, "the children of {}", pods.pod_root),
            Self::RootsWithSlices => write!(out, "under which roots pods run in slices"),
            Self::OtherPodRoots(own) => write!(out, "whether pods run outside {own}"),
            Self::PodSlice(unit) => write!(out, "the state of {unit}"),
            Self::RealtimeProcesses => write!(out, "which processes are real-time"),
            Self::Scopes => write!(out, "systemd's scopes"),
            Self::DeadMounts(directory) => {
                write!(out, "whether NFS mounts and the volumes in {directory} answer")
            }
            Self::Pods => write!(out, "the pods' names and volumes"),
            Self::Namespaces => write!(out, "the other mount namespaces"),
            Self::UsersStacks => write!(out, "the mount namespaces of users"),
            Self::Inotify { .. } => write!(out, "whether inotify is used up"),
            Self::Swap => write!(out, "the swap areas"),
            Self::Sysctls => write!(out, "the sysctls that the kubelet sets"),
            Self::Kmsg => write!(out, "whether /dev/kmsg opens"),
            Self::UserNamespace => write!(out, "whether this is a user namespace"),
            Self::OldCri => write!(out, "whether the runtime serves the CRI v1alpha2"),
            Self::Checkpoints(directory) => write!(out, "the checkpoints in {directory}"),
            Self::Hardware => write!(out, "the CPUs and the NUMA nodes"),
            Self::PodProcesses => write!(out, "whether any pod has a process"),
            Self::Obstacles => write!(out, "the kubelet's ports, directory and resolvConf"),
            Self::Teardowns(directory, _) => write!(out, "which pods in {directory} have stopped"),
            Self::Holders(_) => write!(out, "which processes use the volumes of stuck pods"),
            Self::Failure => write!(out, "the kubelet's journal"),
            Self::RunningKubelet => write!(out, "whether a kubelet runs"),
        }
    }
}
