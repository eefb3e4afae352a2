//! The sandbox's namespaces and its root directory.
//!
//! Of the node it shows only libraries, sysfs and the cgroups, all read-only, and three devices.
//! systemd gets the directories of programs in place of sysfs.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::os::{files, process, sys};

/// Neither name has "kubelet" in it, so `pidof kubelet` and `pkill kubelet` pass them over.
pub const GUARD: &str = "/.trial/init";
pub const PROGRAM: &str = "/.trial/settings-trial";

/// The new root is mounted here while it is built, in the new namespace alone.
const SCAFFOLD: &str = "/run";
/// A kubelet that is linked dynamically needs these.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// systemd's generators may be scripts.
const PROGRAMS: [&str; 5] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/libexec"];
/// These lie among the libraries, but only root may be able to read them. systemd gets copies.
pub const VENDORS_UNITS: [&str; 2] = ["/usr/lib/systemd/system", "/lib/systemd/system"];
const DEVICES: [&str; 3] = ["/dev/null", "/dev/random", "/dev/urandom"];
const MOST_FILES: usize = 10_000;
const BYTES_BETWEEN_MEASUREMENTS: u64 = 4 << 20;
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub struct Contents {
    pub guard: File,
    /// The binary is copied, since a program that runs cannot be overwritten by an upgrade.
    pub program: File,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Symbolic links, and their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Those of `files` that nobody may execute.
    pub not_executable: Vec<PathBuf>,
    pub directories: Vec<PathBuf>,
    /// Where the stand-in for the runtime listens.
    pub sockets: Vec<PathBuf>,
    pub working_directory: PathBuf,
    /// The size that the root claims to have. The kubelet compares its reservations with it.
    pub disk_bytes: u64,
    /// systemd leaves out swap and devices if it sees a PID namespace or a read-only /sys.
    pub is_for_systemd: bool,
}

impl Contents {
    pub fn new(program: File) -> Result<Self> {
        Ok(Self {
            guard: File::open(process::OWN_EXECUTABLE)
                .context("cannot open the guard's own binary")?,
            program,
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            not_executable: Vec::new(),
            directories: Vec::new(),
            sockets: Vec::new(),
            working_directory: "/".into(),
            disk_bytes: 1 << 30,
            is_for_systemd: false,
        })
    }

    pub(super) fn bytes(&self) -> io::Result<u64> {
        let files: usize = self.files.values().map(Vec::len).sum();
        Ok(self.guard.metadata()?.len() + self.program.metadata()?.len() + files as u64)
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
    show_the_kernel(contents).context("cannot show /sys")?;
    show_libraries_and_devices().context("cannot show the libraries")?;
    if contents.is_for_systemd {
        PROGRAMS
            .iter()
            .try_for_each(|directory| show(Path::new(directory), HARMLESS))
            .context("cannot show the programs")?;
    }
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
    fill(contents, room).context("cannot copy the files")
}

fn show_the_kernel(contents: &Contents) -> io::Result<()> {
    let top = Path::new(CGROUP_DIRECTORY);
    make_directory(inside(top))?;
    if !contents.is_for_systemd {
        mount("sysfs", "sys", "sysfs", HARMLESS | MountFlags::RDONLY, None)?;
    }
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
    install(&contents.program, PROGRAM, room)?;
    if contents.is_for_systemd {
        cover_the_vendors_units()?;
    }
    for directory in contents.directories.iter().chain([&contents.working_directory]) {
        unless_shown(make_directory(directory))?;
    }
    for (path, text) in &contents.files {
        unless_shown(
            make_parent(path).and_then(|()| fs::write(path, text)).and_then(|()| hand_over(path)),
        )?;
    }
    for (path, target) in &contents.links {
        unless_shown(make_parent(path).and_then(|()| symlink(target, path)))?;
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

fn cover_the_vendors_units() -> io::Result<()> {
    let real: BTreeSet<_> = VENDORS_UNITS.iter().flat_map(fs::canonicalize).collect();
    real.iter().enumerate().try_for_each(|(number, units)| {
        let empty = PathBuf::from(format!("/.trial/units-{number}"));
        make_directory(&empty).and_then(|()| Ok(mount_bind(&empty, units)?))
    })
}

/// A path among the libraries shows the node's own file already.
fn unless_shown(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| {
        let is_shown = matches!(
            error.kind(),
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::AlreadyExists
        );
        if is_shown { Ok(()) } else { Err(error) }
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
