//! Telling from a cgroup's name which pod or container it belongs to.

use std::fmt;

use crate::model::path::{BytePath, components, contains};

/// A cgroup that is a pod's or a container's, or lies in one.
#[derive(Clone, Copy)]
pub struct Owner<'a>(&'a [u8]);

impl<'a> Owner<'a> {
    pub fn of_cgroup(cgroup: &'a [u8]) -> Option<Self> {
        Some(Self(cgroup))
            .filter(|owner| owner.pods().next().or_else(|| owner.containers().next()).is_some())
    }

    pub fn pod_uid(self) -> Option<String> {
        // The systemd driver writes the dashes of a UID as underscores.
        self.pods().last().map(|uid| BytePath::new(uid).to_string().replace('_', "-"))
    }

    fn pods(self) -> impl Iterator<Item = &'a [u8]> {
        let mut in_pod_root = false;
        components(self.0).filter_map(move |name| {
            in_pod_root |= name == b"kubepods";
            pod_uid(name, in_pod_root)
        })
    }

    fn containers(self) -> impl Iterator<Item = &'a [u8]> {
        let mut parent = &b""[..];
        components(self.0)
            .filter_map(move |name| container_id(name, std::mem::replace(&mut parent, name)))
    }
}

/// The UID in `pod<UID>` or `kubepods-burstable-pod<UID>.slice`.
fn pod_uid(name: &[u8], in_pod_root: bool) -> Option<&[u8]> {
    let last = match name.strip_suffix(b".slice") {
        Some(slice) if contains(slice, "kubepods-") => slice.rsplit(|&byte| byte == b'-').next()?,
        None if in_pod_root => name,
        _ => return None,
    };
    last.strip_prefix(b"pod").filter(|uid| !uid.is_empty())
}

/// The id in `<id>`, `cri-containerd-<id>.scope`, `<slice>:crio:<id>` and the like.
fn container_id<'a>(name: &'a [u8], parent: &[u8]) -> Option<&'a [u8]> {
    let stem = name.strip_suffix(b".scope").unwrap_or(name);
    let start = memchr::memrchr2(b'-', b':', stem).map_or(0, |separator| separator + 1);
    let (runtime, id) = stem.split_at(start);
    let is_marked = matches!(runtime, b"docker-" | b"crio-" | b"cri-containerd-" | b"libpod-")
        || runtime.is_empty() && matches!(parent, b"docker" | b"k8s.io");
    let is_long_enough = id.len() == 64 || is_marked && id.len() >= 12;
    (is_long_enough && id.iter().all(u8::is_ascii_hexdigit)).then_some(id)
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let container =
            self.containers().last().map(|id| format!("container {}", BytePath::new(&id[..12])));
        let pod = self.pod_uid().map(|uid| format!("pod {uid}"));
        out.write_str(&container.into_iter().chain(pod).collect::<Vec<_>>().join(" of "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(cgroup: &str) -> Option<String> {
        let cgroup = cgroup.replace("ID", &"0123456789abcdef".repeat(4));
        Owner::of_cgroup(cgroup.as_bytes()).map(|owner| owner.to_string())
    }

    #[test]
    fn pods_and_containers_are_known_under_both_drivers() {
        for cgroup in [
            "/kubepods/burstable/poda-b/ID",
            "/kubepods.slice/kubepods-poda_b.slice/crio-ID.scope",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice/docker-ID.scope",
        ] {
            assert_eq!(owner(cgroup).unwrap(), "container 0123456789ab of pod a-b");
        }
        assert_eq!(owner("/kubepods/poda").unwrap(), "pod a");
        assert_eq!(owner("/docker/0123456789ab").unwrap(), "container 0123456789ab");
    }

    #[test]
    fn other_cgroups_have_no_owner() {
        for cgroup in [
            "/",
            "/kubelet",
            "/kubelet.slice",
            "/kubepods",
            "/kubepods/burstable",
            "/podruntime",
            "/kubepods.slice/kubepods-burstable.slice",
            "/system.slice/podman.service",
            "/docker",
            "/docker/abc",
            "/docker/buildx-builder",
            "/docker/run-0123456789ab",
            "/jobs/0123456789ab",
            "/system.slice/docker-abc.scope",
            "/system.slice/docker-maintenancejobs.scope",
            "/podruntime.slice",
            "/system.slice/system-podman.slice",
            "/system.slice/run-r0123456789abcdef0123456789abcdef.scope",
        ] {
            assert_eq!(owner(cgroup), None, "{cgroup}");
        }
    }
}
