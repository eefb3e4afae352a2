//! Directories that a kubelet takes for orphaned pods.
//!
//! `GetAllPodsFromCgroups` lists the pod root and the QoS cgroups, and takes a name that holds "pod"
//! exactly once for a pod. `cleanupOrphanedPodCgroups` destroys those that the kubelet does not run,
//! with every process inside.

use super::names::{CgroupName, Driver, PodTree};
use crate::model::path::{BytePath, components};

fn is_pod_like(name: &CgroupName) -> bool {
    name.last_word().matches("pod").count() == 1
}

/// Whether a kubelet with the systemd driver destroys its whole pod root on finding `cgroup`.
/// It rebuilds a path from the last component alone, so `kubepods` becomes `/kubepods.slice`.
pub fn is_fatal(cgroup: &BytePath, pods: &PodTree) -> bool {
    let name = CgroupName::parse(&String::from_utf8_lossy(cgroup.name()), Driver::Systemd);
    pods.pod_parents.iter().any(|parent| **parent == *cgroup.directory())
        && is_pod_like(&name)
        && name.path(Driver::Systemd).is_some_and(|destroyed| pods.pod_root.is_within(&destroyed))
}

/// Whether some kubelet, whatever its driver and cgroupRoot, would take `cgroup` for a pod.
pub fn is_mistakable(cgroup: &BytePath) -> bool {
    let names: Vec<_> = components(cgroup).map(String::from_utf8_lossy).collect();
    let names: Vec<&str> = names.iter().rev().take(3).map(AsRef::as_ref).collect();
    let driver = match names[..] {
        [_, "kubepods", ..] | [_, "burstable" | "besteffort", "kubepods"] => Driver::Cgroupfs,
        [_, parent, ..] => {
            let words: Vec<_> = parent.rsplit('-').collect();
            match words[..] {
                ["kubepods.slice", ..]
                | ["burstable.slice" | "besteffort.slice", "kubepods", ..] => Driver::Systemd,
                _ => return false,
            }
        }
        _ => return false,
    };
    is_pod_like(&CgroupName::parse(names[0], driver))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_mean_the_pod_root_are_fatal() {
        for (root, cgroup, fatal) in [
            ("/", "/kubepods.slice/kubepods", true),
            ("/", "/kubepods.slice/kubepods.slice", true),
            ("/", "/kubepods.slice/kubepods-burstable.slice/kubepods", true),
            ("/", "/kubepods.slice/kubepods-burstable.slice", false),
            ("/", "/kubepods.slice/kubepods-poda.slice", false),
            ("/", "/kubepods.slice/kubepods-poda.slice/kubepods", false),
            ("/", "/kubepods.slice", false),
            ("/k", "/k.slice/k-kubepods.slice/k-kubepods", true),
            ("/k", "/k.slice/k-kubepods.slice/k", false),
            ("/pods", "/pods.slice/pods-kubepods.slice/pods", true),
        ] {
            let pods = PodTree::new(root, Driver::Systemd).unwrap();
            assert_eq!(is_fatal(&BytePath::new(cgroup), &pods), fatal, "{cgroup}");
        }
    }

    #[test]
    fn any_pod_like_name_in_a_pod_root_is_mistakable() {
        for (cgroup, mistakable) in [
            ("/kubepods.slice/kubepods", true),
            ("/k.slice/k-kubepods.slice/k-kubepods-besteffort.slice/tripod", true),
            ("/kubepods/kubepods", true),
            ("/kubepods/burstable/pod1", true),
            ("/kubepods", false),
            ("/kubepods/burstable", false),
            ("/kubepods.slice/kubepods-burstable.slice", false),
            ("/system.slice/kubepods", false),
        ] {
            assert_eq!(is_mistakable(&BytePath::new(cgroup)), mistakable, "{cgroup}");
        }
    }
}
