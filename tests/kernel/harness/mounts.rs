//! Changing the sandbox's mounts and files. Missing directories are made on the way.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{panic, thread};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, CpuSet, sched_setaffinity, setns, unshare};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::Pid;

use super::node::Process;
use super::sandbox::require_isolation;
use super::{AS_NOBODY, Table, eventually};

pub const SHARED: MsFlags = MsFlags::MS_SHARED;
pub const SLAVE: MsFlags = MsFlags::MS_SLAVE;
pub const PRIVATE: MsFlags = MsFlags::MS_PRIVATE;
pub const RECURSIVE: MsFlags = MsFlags::MS_REC;

const READ_ONLY: MsFlags = MsFlags::MS_REMOUNT.union(MsFlags::MS_BIND).union(MsFlags::MS_RDONLY);

pub fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

#[track_caller]
pub fn mkdir(path: &str) {
    require_isolation();
    fs::create_dir_all(path).unwrap();
}

/// Makes no directory in a cgroup, where it would outlast the mounts.
pub fn try_mkdir(path: &str) -> Option<()> {
    require_isolation();
    let nearest = Path::new(path).ancestors().find(|path| path.exists())?;
    let is_possible = nearest == path || statfs(nearest).ok()?.filesystem_type() == TMPFS_MAGIC;
    is_possible.then(|| fs::create_dir_all(path).ok())?
}

#[track_caller]
pub fn write(path: &str, text: &str) {
    mkdir(path.rsplit_once('/').unwrap().0);
    fs::write(path, text).unwrap();
}

pub fn write_program(path: &str, contents: impl AsRef<[u8]>) {
    write(path, "");
    fs::write(path, contents).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
pub fn mount_new(kind: &str, path: &str, options: &str) {
    mkdir(path);
    try_mount_new(kind, path, options).unwrap();
}

pub fn try_mount_new(kind: &str, path: &str, options: &str) -> nix::Result<()> {
    require_isolation();
    assert!(!kind.starts_with("cgroup"), "only the node's own hierarchies may be mounted");
    mount(Some(kind), path, Some(kind), MsFlags::empty(), Some(options))
}

#[track_caller]
pub fn tmpfs(path: &str) {
    mount_new("tmpfs", path, "mode=755");
}

/// Mounts a volume whose file `data` holds the volume's own path.
#[track_caller]
pub fn mount_volume(path: &str) -> String {
    tmpfs(path);
    write(&format!("{path}/data"), path);
    path.into()
}

/// Where the volume that `path` shows was first mounted.
pub fn volume_at(path: &str) -> Option<String> {
    fs::read_to_string(format!("{path}/data")).ok()
}

#[track_caller]
pub fn bind(source: &str, target: &str) {
    bind_with(source, target, MsFlags::empty());
}

#[track_caller]
pub fn rbind(source: &str, target: &str) {
    bind_with(source, target, RECURSIVE);
}

#[track_caller]
fn bind_with(source: &str, target: &str, flags: MsFlags) {
    if !exists(target) {
        mkdir(target);
    }
    try_bind(source, target, flags).unwrap();
}

/// Looks at neither path first.
pub fn try_bind(source: &str, target: &str, flags: MsFlags) -> nix::Result<()> {
    require_isolation();
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>)
}

/// Changes the propagation of a mount, or remounts it.
#[track_caller]
pub fn make(flags: MsFlags, path: &str) {
    try_make(flags, path).unwrap();
}

pub fn try_make(flags: MsFlags, path: &str) -> nix::Result<()> {
    require_isolation();
    mount(None::<&str>, path, None::<&str>, flags, None::<&str>)
}

/// Leaves the filesystem, and its other mounts, writable.
#[track_caller]
pub fn make_read_only(path: &str) {
    make(READ_ONLY, path);
}

#[track_caller]
pub fn unmount(path: &str) {
    require_isolation();
    umount2(path, MntFlags::empty()).unwrap();
}

/// Like `umount -l`. Returns whether there was a mount.
pub fn detach(path: &str) -> bool {
    require_isolation();
    umount2(path, MntFlags::MNT_DETACH).is_ok()
}

/// A mount namespace with a process in it, as a container has.
pub struct Namespace {
    handle: File,
    pub resident: Process,
}

impl Namespace {
    pub fn current() -> Self {
        let handle = File::open("/proc/thread-self/ns/mnt").unwrap();
        Self { handle, resident: Process::sleeping("/usr/bin/sleep") }
    }

    /// A copy of this namespace whose mounts are peers of the originals.
    pub fn peer() -> Self {
        require_isolation();
        on_another_thread(|| {
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            Self::current()
        })
    }

    pub fn slave() -> Self {
        let namespace = Self::peer();
        namespace.enter(|| make(SLAVE | RECURSIVE, "/"));
        namespace
    }

    /// As systemd sets up a unit with ProtectSystem=strict.
    pub fn hardened_service() -> Self {
        let namespace = Self::slave();
        namespace.enter(|| {
            for mount in Table::read().iter().filter(|mount| !mount.point.starts_with("/proc")) {
                // systemd too passes over a mount that is hidden.
                let _ = try_make(READ_ONLY, &mount.point);
            }
            make(SHARED | RECURSIVE, "/");
        });
        namespace
    }

    /// What rootless Podman starts with: nobody's own user namespace, and a slave of every mount.
    pub fn rootless() -> Self {
        Self::in_user_namespace(AS_NOBODY)
    }

    /// The same for whoever `launcher` becomes. It needs the programs `unshare` and `setpriv`.
    pub fn in_user_namespace(launcher: &[&str]) -> Self {
        require_isolation();
        let unshare = ["/usr/bin/unshare", "-Urm", "--propagation=slave", "/usr/bin/sleep", "3600"];
        let words = [launcher, &unshare].concat();
        let resident = Process::of(Command::new(words[0]).args(&words[1..]).spawn().unwrap());
        let task = format!("/proc/{}", resident.id());
        eventually("its start", || fs::read(format!("{task}/comm")).unwrap() == b"sleep\n");
        Self { handle: File::open(format!("{task}/ns/mnt")).unwrap(), resident }
    }

    /// A slave that is pinned at /run/kubens/mnt, as kubens.service pins it.
    pub fn kubens() -> Self {
        Self::pinned("/run/kubens")
    }

    /// A slave that a bind mount on `mnt` in `directory` keeps alive.
    pub fn pinned(directory: &str) -> Self {
        let pin = &format!("{directory}/mnt");
        tmpfs(directory);
        make(PRIVATE, directory);
        write(pin, "");
        // The kernel pins only a namespace that is newer than the caller's, by ids that each CPU counts.
        let pin_from = |cpu| {
            let mut cpus = CpuSet::new();
            cpus.set(cpu).unwrap();
            sched_setaffinity(Pid::from_raw(0), &cpus).ok()?;
            let namespace = Self::slave();
            let file = format!("/proc/{}/ns/mnt", namespace.resident.id());
            try_bind(&file, pin, MsFlags::empty()).ok().map(|()| namespace)
        };
        on_another_thread(|| (0..CpuSet::count()).find_map(pin_from)).expect("no CPU can pin it")
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        enter(&self.handle, work)
    }

    /// Ends its process. The handle keeps it alive.
    pub fn into_handle(self) -> File {
        self.handle
    }
}

pub fn enter<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    on_another_thread(|| {
        unshare(CloneFlags::CLONE_FS).unwrap();
        setns(namespace, CloneFlags::CLONE_NEWNS).unwrap();
        work()
    })
}

pub(super) fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
