//! Whether the guard is in a container that is not the kubelet's, whose mounts say nothing of the node.

use std::os::unix::fs::MetadataExt;
use std::{env, fs};

use super::kubelet::Kubelet;
use super::{kubelets, mountinfo, processes};
use crate::facts::RunKind;
use crate::model::mounts::{Mount, MountTable};
use crate::model::path::contains;

/// A node can be a container itself, as in kind, so what counts is whether the kubelet is here too.
pub fn is_foreign(kubelet: &Kubelet, run: RunKind, table: &MountTable) -> bool {
    // The kubelet is about to start here, or the guard has joined it.
    if run.is_hook() || kubelet.launch.mount_namespace.is_some() {
        return false;
    }
    // Only `chroot /host` without hostPID shows the /proc of another PID namespace.
    if processes::shares_namespace(1, "pid") == Some(false) {
        return true;
    }
    let is_apart = shares_view_with(1) == Some(false);
    let is_suspect = match &kubelet.launch.launcher {
        _ if is_apart => true,
        Some(_) => kubelet.is_given && is_table_of_a_pod(table),
        None => hosts_file(table).is_some(),
    };
    if !is_suspect {
        return false;
    }
    let running = kubelets::all(kubelet).unwrap_or_default();
    if running.iter().any(|&pid| shares_view_with(pid) == Some(true)) {
        return false;
    }
    let may_be_an_entrypoint = kubelet.is_given
        && running.is_empty()
        && !(is_table_of_a_pod(table) || has_service_variables() || is_in_a_pods_cgroup());
    !may_be_an_entrypoint
}

/// Whether `pid` has the guard's mount namespace and root directory, if that can be seen.
pub fn shares_view_with(pid: u32) -> Option<bool> {
    let root = |path: &str| fs::metadata(path).ok().map(|stat| (stat.dev(), stat.ino()));
    let first_mount = |process: &str| mountinfo::first_mount_id(process).ok();
    match processes::shares_namespace(pid, "mnt") {
        Some(is_shared) => Some(is_shared && root("/")? == root(&format!("/proc/{pid}/root"))?),
        None => Some(first_mount("/proc/self")? == first_mount(&format!("/proc/{pid}"))?),
    }
}

/// The kubelet gives each pod an /etc/hosts.
pub fn is_table_of_a_pod(table: &MountTable) -> bool {
    hosts_file(table).is_some_and(|mount| mount.root.name() == b"etc-hosts")
}

/// Docker, Podman and the kubelet mount one in every container.
fn hosts_file(table: &MountTable) -> Option<&Mount> {
    table.mounts.iter().rfind(|mount| *mount.point == *b"/etc/hosts")
}

fn has_service_variables() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn is_in_a_pods_cgroup() -> bool {
    let is_in_one = |file| fs::read(file).is_ok_and(|cgroups| contains(&cgroups, "kubepods"));
    is_in_one("/proc/self/cgroup") && !is_in_one("/proc/1/cgroup")
}
