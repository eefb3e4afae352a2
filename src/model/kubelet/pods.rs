//! Pods and containers, and where the kubelet keeps their volumes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::path::{BytePath, components, contains};

/// The volume plugins whose files the kubelet makes for one pod alone.
const PRIVATE_PLUGINS: [&[u8]; 5] = [
    b"kubernetes.io~projected",
    b"kubernetes.io~secret",
    b"kubernetes.io~configmap",
    b"kubernetes.io~downward-api",
    EMPTY_DIR,
];
const EMPTY_DIR: &[u8] = b"kubernetes.io~empty-dir";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pod {
    /// Both are absent where only the UID is known.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: String,
}

/// A container as its runtime lists it. It may have exited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub pod: Pod,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// None for a mount that the runtime adds by itself.
    pub host_path: Option<BytePath>,
    pub container_path: BytePath,
    pub propagation: Propagation,
}

/// A volume mount's `mountPropagation`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Propagation {
    None,
    HostToContainer,
    Bidirectional,
}

impl fmt::Display for Pod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(out, "pod {namespace}/{name} ({})", self.uid),
            _ => write!(out, "pod {}", self.uid),
        }
    }
}

/// A path at or below `pods/UID/volumes/PLUGIN/NAME`, as the kubelet's `getPodVolumeDir` makes it.
#[derive(Clone, Copy)]
pub struct PodVolume<'a> {
    uid: &'a [u8],
    plugin: &'a [u8],
    name: &'a [u8],
    is_sub_path: bool,
    /// How many components follow the plugin.
    depth: usize,
}

impl<'a> PodVolume<'a> {
    pub fn of(path: &'a [u8]) -> Option<Self> {
        let mut names = components(path);
        let mut before = [&b""[..]; 2];
        for name in names.by_ref() {
            if before[0] == b"pods" && matches!(name, b"volumes" | b"volume-subpaths") {
                let plugin = names.next().unwrap_or_default();
                let (is_sub_path, volume) = (name == b"volume-subpaths", names.next());
                let depth = volume.into_iter().chain(names).count();
                let name = if is_sub_path { plugin } else { volume.unwrap_or_default() };
                return Some(Self { uid: before[1], plugin, name, is_sub_path, depth });
            }
            before = [before[1], name];
        }
        None
    }

    pub fn uid(self) -> String {
        BytePath::new(self.uid).to_string()
    }

    pub fn name(self) -> BytePath {
        BytePath::new(self.name)
    }

    pub fn is_sub_path(self) -> bool {
        self.is_sub_path
    }

    /// How many components the path lies below an emptyDir, if it is in one.
    pub fn depth_in_an_empty_dir(self) -> Option<usize> {
        self.depth.checked_sub(1).filter(|_| self.plugin == EMPTY_DIR)
    }

    /// Whether the path is the top directory of a service-account token.
    pub fn is_token(self) -> bool {
        self.is_written_by_the_kubelet() && self.name.starts_with(b"kube-api-access-")
    }

    /// Whether the path is the top directory of a volume that no other pod can have.
    pub fn is_private(self) -> bool {
        self.depth == 1 && PRIVATE_PLUGINS.contains(&self.plugin)
    }

    /// Whether the path is the top directory of a token, a Secret or the like.
    pub fn is_written_by_the_kubelet(self) -> bool {
        self.is_private() && self.plugin != EMPTY_DIR
    }

    /// Whether a CSI or FlexVolume driver mounts it.
    pub fn is_published_by_a_driver(self) -> bool {
        self.plugin == b"kubernetes.io~csi"
            || self.plugin.contains(&b'~') && !self.plugin.starts_with(b"kubernetes.io~")
    }
}

/// The top directory of the emptyDir that `path` is in.
pub fn empty_dir_of(path: &BytePath) -> Option<BytePath> {
    let is_top =
        |step: &&[u8]| PodVolume::of(step).and_then(PodVolume::depth_in_an_empty_dir) == Some(0);
    path.descent().find(is_top).map(BytePath::new)
}

/// The file, below the pod's directory, that the kubelet removes first when it tears this volume
/// down. Only the volumes that it makes itself have one.
pub fn ready_marker(plugin: &[u8], name: &[u8]) -> Option<BytePath> {
    let prefix: &[u8] = if plugin == EMPTY_DIR { b"" } else { b"wrapped_" };
    let directory = || BytePath::new("plugins").join(EMPTY_DIR).join([prefix, name].concat());
    PRIVATE_PLUGINS.contains(&plugin).then(|| directory().join("ready"))
}

/// The UID in `plugins/kubernetes.io/csi/volumeDevices/publish/VOLUME/UID`.
pub fn pod_of_block_volume(path: &BytePath) -> Option<String> {
    let publishes =
        BytePath::new(path.directory()).directory().ends_with(b"/csi/volumeDevices/publish");
    publishes.then(|| BytePath::new(path.name()).to_string())
}

/// Where a CSI driver stages a volume for the whole node: the kubelet's `makeDeviceMountPath`.
pub fn is_staging_path(path: &BytePath) -> bool {
    path.name() == b"globalmount" && contains(path, "/plugins/kubernetes.io/csi/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_known_by_its_path_under_any_root_directory() {
        let of = |path: &'static str| PodVolume::of(path.as_bytes());
        let token = of("/data/pods/pods/a-b/volumes/kubernetes.io~projected/token").unwrap();
        assert!(token.uid() == "a-b" && token.is_private() && !token.is_published_by_a_driver());
        let csi = of("/pods/a-b/volumes/kubernetes.io~csi/data/mount").unwrap();
        assert!(!csi.is_private() && csi.is_published_by_a_driver());
        assert!(!of("/pods/a-b/volumes/kubernetes.io~empty-dir/a/inside").unwrap().is_private());
        assert!(of("/var/lib/docker/volumes/a").is_none());
    }
}
