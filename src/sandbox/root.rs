//! The sandbox's namespaces and its root directory.
//!
//! Of the node it shows only libraries, sysfs and the cgroups, all read-only, and three devices.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change,
    mount_remount, unmount,
};
use rustix::process::{chdir, pivot_root};

use super::TRIAL_ID;
use super::room::Room;
use crate::model::cgroups::CGROUP_DIRECTORY;
use crate::os::{files, sys};

/// Neither name has "kubelet" in it, so `pidof kubelet` and `pkill kubelet` pass them over.
pub const GUARD: &str = "/.trial/init";
pub const KUBELET: &str = "/.trial/settings-trial";

/// The new root is mounted here while it is built, in the new namespace alone.
const SCAFFOLD: &str = "/run";
/// A kubelet that is linked dynamically needs these.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
const DEVICES: [&str; 3] = ["/dev/null", "/dev/random", "/dev/urandom"];
const MOST_FILES: usize = 10_000;
const BYTES_BETWEEN_MEASUREMENTS: u64 = 4 << 20;
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub struct Contents {
    pub guard: File,
    /// The binary is copied, since a program that runs cannot be overwritten by an upgrade.
    pub kubelet: File,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Those of `files` that nobody may execute.
    pub not_executable: Vec<PathBuf>,
    pub directories: Vec<PathBuf>,
    /// Where the stand-in for the runtime listens.
    pub sockets: Vec<PathBuf>,
    pub working_directory: PathBuf,
    /// The size that the root claims to have. The kubelet compares its reservations with it.
    pub disk_bytes: u64,
}

impl Contents {
    pub(super) fn bytes(&self) -> io::Result<u64> {
        let files: usize = self.files.values().map(Vec::len).sum();
        Ok(self.guard.metadata()?.len() + self.kubelet.metadata()?.len() + files as u64)
    }
}

/// Moves the calling thread into the sandbox. Its next child is the sandbox's first process.
pub fn enter(contents: &Contents, room: &Room) -> Result<Vec<UnixListener>> {
    sys::unshare_for_a_sandbox().context("cannot make namespaces")?;
    // This copy of the node's mounts keeps their devices busy, so only the binds come before its end.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let options =
        format!("size={},nr_inodes={MOST_FILES},mode=755,uid={TRIAL_ID}", contents.disk_bytes);
    mount("tmpfs", SCAFFOLD, "tmpfs", HARMLESS, &*CString::new(options)?)?;
    chdir(SCAFFOLD)?;
    show_the_kernel().context("cannot show /sys")?;
    show_libraries_and_devices().context("cannot show the libraries")?;
    // The kubelet may listen on the node's own address, which this network namespace lacks.
    for family in ["ipv4", "ipv6"] {
        // Where this fails, such a kubelet's trial is inconclusive.
        let _ = fs::write(format!("/proc/sys/net/{family}/ip_nonlocal_bind"), "1");
    }
    pivot_root(".", ".").context("cannot change the root")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")?;
    // The kubelet wants its directory shared. This peer group is new, and has no other member.
    mount_change("/", MountPropagationFlags::SHARED)?;
    // From here on no path, whatever the settings make of it, leads out.
    fill(contents, room).context("cannot copy the kubelet's files")
}

fn show_the_kernel() -> io::Result<()> {
    make_directory(Path::new("sys"))?;
    mount("sysfs", "sys", "sysfs", HARMLESS | MountFlags::RDONLY, None)?;
    let top = Path::new(CGROUP_DIRECTORY);
    if top.join("cgroup.controllers").exists() {
        return show(top, HARMLESS);
    }
    mount("tmpfs", inside(top), "tmpfs", HARMLESS, c"mode=755")?;
    fs::read_dir(top)?.try_for_each(|hierarchy| show(&hierarchy?.path(), HARMLESS))
}

fn show_libraries_and_devices() -> io::Result<()> {
    LIBRARIES.iter().try_for_each(|directory| show(Path::new(directory), HARMLESS))?;
    DEVICES.iter().try_for_each(|device| show(Path::new(device), MountFlags::NOSUID))
}

/// Shows the node's `path` read-only and without the mounts inside it, if it exists.
fn show(path: &Path, flags: MountFlags) -> io::Result<()> {
    let Some(stat) = files::if_exists(fs::symlink_metadata(path))? else { return Ok(()) };
    let target = inside(path);
    make_parent(target)?;
    if stat.is_symlink() {
        return symlink(fs::read_link(path)?, target);
    }
    if stat.is_dir() {
        make_directory(target)?
    } else {
        fs::write(target, "")?
    }
    mount_bind(path, target)?;
    Ok(mount_remount(target, flags | MountFlags::BIND | MountFlags::RDONLY, "")?)
}

/// Until the root changes, the new root is the working directory.
fn inside(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn fill(contents: &Contents, room: &Room) -> Result<Vec<UnixListener>> {
    for directory in ["/proc", "/run", "/tmp", "/var/log"] {
        make_directory(Path::new(directory))?;
    }
    symlink("/run", "/var/run")?;
    // The kubelet reads the kernel's log for as long as it has lines.
    symlink("null", "/dev/kmsg")?;
    install(&contents.guard, GUARD, room)?;
    install(&contents.kubelet, KUBELET, room)?;
    for directory in contents.directories.iter().chain([&contents.working_directory]) {
        unless_shown(make_directory(directory))?;
    }
    for (path, text) in &contents.files {
        unless_shown(
            make_parent(path).and_then(|()| fs::write(path, text)).and_then(|()| hand_over(path)),
        )?;
    }
    for path in &contents.not_executable {
        unless_shown(fs::set_permissions(path, Permissions::from_mode(0o644)))?;
    }
    let listen = |socket: &PathBuf| {
        make_parent(socket)?;
        let listener = UnixListener::bind(socket)?;
        hand_over(socket).and_then(|()| listener.set_nonblocking(true)).map(|()| listener)
    };
    Ok(contents.sockets.iter().map(listen).collect::<io::Result<_>>()?)
}

/// A path among the libraries shows the node's own file already.
fn unless_shown(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| {
        if error.kind() == io::ErrorKind::ReadOnlyFilesystem { Ok(()) } else { Err(error) }
    })
}

/// Other sandboxes may be filled at the same time, and each has counted on the same room.
fn install(mut program: &File, path: &str, room: &Room) -> Result<()> {
    make_parent(Path::new(path))?;
    let mut copy = File::create_new(path)?;
    program.rewind()?;
    while io::copy(&mut program.take(BYTES_BETWEEN_MEASUREMENTS), &mut copy)? > 0 {
        room.confirm_some_is_left()?;
    }
    Ok(copy.set_permissions(Permissions::from_mode(0o755))?)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), make_directory)
}

fn make_directory(path: &Path) -> io::Result<()> {
    if path == Path::new("") || path.is_dir() {
        return Ok(());
    }
    make_parent(path)?;
    // With `..` in the path, making the parent may have made this one.
    if !path.is_dir() {
        fs::create_dir(path)?;
    }
    hand_over(path)
}

/// Makes `path` the kubelet's own, whatever the guard's umask.
fn hand_over(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    lchown(path, Some(TRIAL_ID), Some(TRIAL_ID))
}
