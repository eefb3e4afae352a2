//! The changes to /sys/fs/cgroup itself that container entrypoints need.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use crate::model::mounts::Mount;
use crate::model::path::BytePath;
use crate::os::walk;
use crate::plan::{Change, Step};

impl Step {
    pub fn remount_writable(mount: Mount) -> Self {
        let path = mount.point.clone();
        Change::new("remount", format!("remount {path} read-write"), move |_| {
            remount_writable(&mount)
        })
        .on_path(path)
        .into()
    }

    pub fn bind_alias(hierarchy: BytePath, alias: BytePath) -> Self {
        let (words, path) = (format!("bind {hierarchy} on {alias}"), alias.clone());
        Change::new("bind", words, move |_| bind_alias(&hierarchy, &alias)).on_path(path).into()
    }
}

pub fn is_read_only(mount: &Mount) -> bool {
    statvfs(mount.point.as_path()).is_ok_and(|stat| stat.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// Changes only this mount if that is enough, and else its filesystem, which others may share.
fn remount_writable(mount: &Mount) -> Result<()> {
    let mut kept = MountFlags::empty();
    kept.set(MountFlags::NOSUID, mount.flags.nosuid);
    kept.set(MountFlags::NODEV, mount.flags.nodev);
    kept.set(MountFlags::NOEXEC, mount.flags.noexec);
    mount_remount(mount.point.as_path(), kept | MountFlags::BIND, "")?;
    if is_read_only(mount) && mount.is("tmpfs") {
        mount_remount(mount.point.as_path(), kept, "")?;
    }
    Ok(())
}

fn bind_alias(hierarchy: &BytePath, alias: &BytePath) -> Result<()> {
    match fs::create_dir(alias.as_path()) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    walk::directory(alias).context("it is not a directory")?;
    Ok(mount_bind(hierarchy.as_path(), alias.as_path())?)
}
