//! What is left of a pod's raw block volumes.
//!
//! The kubelet removes the link in the pod's volumeDevices/ and its own bind mount of the device, and
//! then asks the driver to unmount. Both mounts are in plugins/, and are named by the pod's UID.

use super::csi::Registry;
use super::{CSI, Plugin};
use crate::facts::teardown::LeftVolume;
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, components};

pub fn left_volumes<'a>(
    tree: &Tree,
    root_dir: &BytePath,
    uid: &str,
    plugins: impl Iterator<Item = &'a Plugin>,
    registry: &Registry,
) -> Vec<LeftVolume> {
    let all_plugins = root_dir.join("plugins");
    let left = |point: BytePath, name: &[u8], is_csi: bool| {
        let data = all_plugins.join("kubernetes.io/csi/volumeDevices").join(name).join("data");
        LeftVolume {
            point,
            block_name: Some(BytePath::new(name)),
            has_files: false,
            driver: is_csi.then(|| registry.driver_of(data.as_path())),
        }
    };
    let of_mount = |point: &BytePath| {
        let names: Vec<_> = components(point.below(&all_plugins)?).collect();
        match names[..] {
            [.., last] if last != uid.as_bytes() => None,
            [_, b"csi", b"volumeDevices", b"publish", name, _]
            | [_, b"csi", b"volumeDevices", name, b"dev", _] => {
                Some(left(point.clone(), name, true))
            }
            [_, b"volumeDevices", .., name, _] | [_, _, b"volumeDevices", .., name, _] => {
                Some(left(point.clone(), name, false))
            }
            _ => None,
        }
    };
    let mut volumes: Vec<_> = tree.tops().filter_map(|top| of_mount(&tree[top].point)).collect();
    for Plugin { directory, volumes: names, .. } in plugins {
        for name in names {
            if volumes.iter().all(|volume| volume.block_name.as_ref() != Some(name)) {
                volumes.push(left(directory.join(&**name), name, directory.name() == CSI));
            }
        }
    }
    volumes
}
