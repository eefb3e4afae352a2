//! Pods that have stopped, and whose volumes or cgroups the kubelet has not removed.

use serde::{Deserialize, Serialize};

use crate::model::path::BytePath;

/// No more holders than this are listed for one mount.
pub const MOST_HOLDERS: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Teardowns {
    pub stuck: Vec<StuckPod>,
    /// Directories that still have volumes, of pods that are gone.
    pub orphaned_directories: Vec<BytePath>,
    /// Empty cgroups of pods that have no directory.
    pub orphaned_cgroups: Vec<BytePath>,
    /// The search for holders could examine every process.
    pub has_searched_every_process: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StuckPod {
    pub uid: String,
    pub directory: BytePath,
    pub seconds: u64,
    /// Nothing shows when the teardown began, so `seconds` counts from the pod's last change before it.
    #[serde(default)]
    pub is_undated: bool,
    /// The kubelet has removed the pod's cgroup, which is the last step of a teardown.
    #[serde(default)]
    pub has_lost_its_cgroup: bool,
    /// From the pod's hosts file, which outlasts the pod's name in the runtime and in the logs.
    pub host_name: Option<BytePath>,
    pub containers: Vec<BytePath>,
    pub volumes: Vec<LeftVolume>,
    pub cgroup: Option<LeftCgroup>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeftVolume {
    /// Where the volume is, or was, mounted.
    pub point: BytePath,
    /// The name of a raw block volume, whose `point` is a file.
    #[serde(default)]
    pub block_name: Option<BytePath>,
    /// The volume is not mounted, and yet has files that are not the kubelet's to delete.
    pub has_files: bool,
    pub driver: Option<CsiDriver>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CsiDriver {
    Registered(String),
    Gone(String),
    /// The volume's vol_data.json, which names the driver, is missing or damaged.
    Unnamed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeftCgroup {
    pub directory: BytePath,
    /// The file through which it, or a cgroup below it, is frozen.
    pub freezer: Option<BytePath>,
    pub process: Option<Process>,
    pub has_children: bool,
}

/// A process that uses a mount, which therefore cannot be unmounted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub mount_id: u32,
    pub process: Process,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: BytePath,
    /// The process waits in the kernel, where no signal reaches it.
    pub is_blocked: bool,
    pub unit: Option<String>,
    /// The UID of its pod.
    pub pod: Option<String>,
}
