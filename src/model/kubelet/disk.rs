//! Whether the kubelet's cAdvisor finds the device of a directory: its `processMounts` and
//! `GetDirFsDevice`. The kubelet exits if it finds none for the root directory.

use crate::model::mounts::Mount;

/// cAdvisor also lists the mount on which Docker or CRI-O keeps its images, whatever its filesystem.
const IMAGE_DIRECTORIES: [&str; 2] = ["/var/lib/docker", "/var/lib/containers/storage"];

/// `mount` holds the directory. `may_list_images` says that the runtime may be one of those two.
pub fn has_a_device(mount: &Mount, table: &[Mount], may_list_images: bool) -> bool {
    let is_listed = |other: &Mount| {
        let kind = other.filesystem.kind.as_str();
        let holds = |images: &&str| std::path::Path::new(images).starts_with(other.point.as_path());
        ["btrfs", "overlay", "tmpfs", "xfs", "zfs"].contains(&kind)
            || kind.starts_with("ext")
            || kind.starts_with("nfs")
            || *other.point == *b"/"
            || may_list_images && IMAGE_DIRECTORIES.iter().any(holds)
    };
    table.iter().any(|other| other.device == mount.device && is_listed(other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::mounts::saved;

    #[test]
    fn the_device_of_the_root_counts_whatever_its_filesystem() {
        let table = "1 0 8:1 / / rw - f2fs a rw\n2 1 8:1 /a /bound rw - f2fs a rw\n\
                     3 1 8:2 / /var rw - f2fs b rw\n4 1 8:3 / /data rw - ext4 c rw\n\
                     5 1 0:9 / /ram rw - ramfs none rw\n";
        let mounts = saved::read(table.as_bytes()).unwrap().mounts;
        let found = |images| -> Vec<_> {
            mounts.iter().map(|mount| has_a_device(mount, &mounts, images)).collect()
        };
        assert_eq!(found(false), [true, true, false, true, false]);
        assert_eq!(found(true), [true, true, true, true, false]);
    }
}
