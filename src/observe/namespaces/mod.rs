//! Finding the other mount namespaces, and reading their tables.

mod side_by_side;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use foldhash::HashSet;
use rustix::fs::fstat;

use super::launchers::KUBENS_PIN;
use super::mountinfo::{self, SLOW_READ, Watch};
use super::need::Reading;
use super::processes;
use crate::facts::{Fact, Namespace, NamespaceName};
use crate::model::mounts::MountTable;
use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::trust::{self, NamespaceOwner};
use crate::os::{files, namespace, progress};

/// A container's table has its own few mounts, and a few copies of the host's.
const SANDBOX_TABLE_BYTES: u64 = 4 << 20;
const SANDBOX_BYTES_PER_HOST_MOUNT: u64 = 1 << 10;
const SANDBOX_READ_TIME: Duration = Duration::from_secs(1);

/// A table that has not ended after this part of the host's read time has the stack too.
const FIRST_TRY_DIVISOR: u32 = 64;

impl Reading<'_> {
    pub fn namespaces(&mut self) {
        self.live.namespaces = match (&mut self.open_namespaces, &self.table.incomplete) {
            (_, Some(why)) => Fact::Failed(why.clone()),
            (Some(open), None) => open.read_new(&[self.table], self.deadline.for_work()).into(),
            (None, None) => Fact::Failed("the root directory cannot be opened".into()),
        };
    }
}

/// What a repair needs to look at a namespace again, and to act in it.
pub struct OpenNamespace {
    pub watch: Watch,
    /// Where the paths of its table start. Absent, like `handle`, if the guard may not open it.
    pub root: Option<OwnedFd>,
    /// The namespace's file, for setns(2).
    pub handle: Option<OwnedFd>,
}

/// The namespaces that have been read.
pub struct OpenNamespaces {
    /// The guard's own, then one for each that `read_new` has returned, unless it is closed.
    pub all: Vec<Option<OpenNamespace>>,
    /// An open namespace outlives its last process, so only a repair keeps others open.
    keeps_open: bool,
    inodes: HashSet<u64>,
    /// Processes whose namespace link may not be read, and which have been dealt with.
    unnamed: HashSet<u32>,
    /// Sandboxes that count as an ordinary user's. While one is open, no other namespace gets its inode.
    passed_over: Vec<OpenNamespace>,
}

/// A mount namespace in which something runs.
pub struct Inhabited {
    pub inode: u64,
    pub threads: Vec<u32>,
    pub owner: NamespaceOwner,
}

/// A namespace that has been opened, or could not be.
struct Opened {
    name: NamespaceName,
    open: Option<OpenNamespace>,
    table: MountTable,
}

impl OpenNamespaces {
    pub fn new(own: Watch, keeps_open: bool) -> io::Result<Self> {
        let own =
            OpenNamespace { watch: own, root: Some(namespace::open_directory("/")?), handle: None };
        Ok(Self {
            all: vec![Some(own)],
            keeps_open,
            inodes: <_>::default(),
            unnamed: <_>::default(),
            passed_over: Vec::new(),
        })
    }

    /// Reads each namespace that has not been read yet. `known` has the tables of those that have.
    pub fn read_new(
        &mut self,
        known: &[&MountTable],
        deadline: Deadline,
    ) -> io::Result<Vec<Namespace>> {
        self.inodes.insert(inode_of(&namespace::own_task())?);
        let (inhabited, unnamed) = self.find_new()?;
        let (sandboxes, others): (Vec<_>, Vec<_>) =
            inhabited.into_iter().partition(|namespace| namespace.owner == NamespaceOwner::Sandbox);
        let mut found = self.read_side_by_side(others, known[0], deadline);
        // A sandbox is judged by the time that its table takes, so nothing is read beside it.
        for Inhabited { inode, threads, .. } in sandboxes {
            let Some((pid, opened)) = open_through_any(inode, &threads) else { continue };
            self.inodes.insert(inode);
            let name = NamespaceName { inode: Some(inode), pid: Some(pid) };
            match opened {
                Ok(open) => found.extend(self.read_sandbox(name, open, known[0], deadline)),
                failed => found.push(self.read(name, failed, deadline)),
            }
        }
        for (inode, point) in pinned_for_the_kubelet(known[0]) {
            if self.inodes.insert(inode) {
                let name = NamespaceName { inode: Some(inode), pid: None };
                found.push(self.read(name, open_from_inside(point.as_path(), inode), deadline));
            }
        }
        for pid in unnamed {
            let tables =
                known.iter().copied().chain(found.iter().map(|namespace| &namespace.table));
            if let Some(opened) = open_unnamed(pid, tables).transpose() {
                found.push(self.read(
                    NamespaceName { inode: None, pid: Some(pid) },
                    opened,
                    deadline,
                ));
            }
            self.unnamed.insert(pid);
        }
        Ok(found)
    }

    /// Reads each table that has changed into its place in `tables`, which has the order of `all`.
    pub fn read_changed(&mut self, tables: &mut [MountTable], deadline: Deadline) {
        let pairs = self.all.iter_mut().zip(tables);
        let (watches, outdated): (Vec<_>, Vec<_>) = pairs
            .filter_map(|(open, table)| {
                let watch = &mut open.as_mut()?.watch;
                watch.poll().then_some((watch, table))
            })
            .unzip();
        let longest = outdated.iter().map(|table| table.mounts.len()).max().unwrap_or(0);
        for (table, current) in
            outdated.into_iter().zip(side_by_side::read(watches, longest, deadline))
        {
            *table = current;
        }
    }

    /// Beside a deep stack the short tables are read first. That leaves those with a copy of the
    /// stack, whose number tells how long the rest will take.
    fn read_side_by_side(
        &mut self,
        inhabited: Vec<Inhabited>,
        host: &MountTable,
        deadline: Deadline,
    ) -> Vec<Namespace> {
        let hosts_read_time = self.hosts_read_time();
        let is_deep = hosts_read_time >= SLOW_READ;
        let is_unfinished = |open: &OpenNamespace| is_deep && open.watch.was_cut_short();
        let meter =
            progress::Meter::start("reading the other mount namespaces".into(), inhabited.len());
        let mut all = side_by_side::map(inhabited, |Inhabited { inode, threads, .. }| {
            let (pid, opened) = open_through_any(inode, &threads)?;
            let name = NamespaceName { inode: Some(inode), pid: Some(pid) };
            let first_try = match is_deep {
                true => deadline.at_most(hosts_read_time / FIRST_TRY_DIVISOR),
                false => deadline,
            };
            let mut opened = Opened::read(name, opened, first_try, &mut |_| {});
            // Without a repair's raised limit, the files of all namespaces cannot be open at once.
            if !self.keeps_open {
                opened.open = (opened.open.filter(is_unfinished)).map(|open| OpenNamespace {
                    root: None,
                    handle: None,
                    ..open
                });
            }
            meter.advance(1);
            Some(opened)
        });
        let (watches, partial): (Vec<_>, Vec<_>) = (all.iter_mut().flatten())
            .filter_map(|Opened { open, table, .. }| {
                Some((&mut open.as_mut().filter(|open| is_unfinished(open))?.watch, table))
            })
            .unzip();
        let whole = side_by_side::read(watches, host.mounts.len(), deadline);
        partial.into_iter().zip(whole).for_each(|(table, whole)| *table = whole);
        all.into_iter().flatten().map(|opened| self.add(opened)).collect()
    }

    fn hosts_read_time(&self) -> Duration {
        self.all[0].as_ref().map_or(Duration::ZERO, |own| own.watch.read_time())
    }

    /// Whether a process is in a namespace that has not been read, or may be.
    pub fn has_new(&self) -> bool {
        !self
            .find_new()
            .is_ok_and(|(inhabited, unnamed)| inhabited.is_empty() && unnamed.is_empty())
    }

    /// The new namespaces that are no user's, and the new processes whose namespace has no name.
    fn find_new(&self) -> io::Result<(Vec<Inhabited>, Vec<u32>)> {
        let (mut inhabited, mut unnamed) = search(&self.inodes)?;
        inhabited.retain(|namespace| namespace.owner != NamespaceOwner::User);
        unnamed.retain(|pid| !self.unnamed.contains(pid));
        Ok((inhabited, unnamed))
    }

    /// A sandbox whose table is far larger than the host could have made it counts as a user's.
    fn read_sandbox(
        &mut self,
        name: NamespaceName,
        mut open: OpenNamespace,
        host: &MountTable,
        deadline: Deadline,
    ) -> Option<Namespace> {
        open.watch.limit_to(
            SANDBOX_TABLE_BYTES + SANDBOX_BYTES_PER_HOST_MOUNT * host.mounts.len() as u64,
        );
        let table =
            open.watch.read(deadline.at_most(SANDBOX_READ_TIME + 16 * self.hosts_read_time()));
        if let Some(why) = table
            .incomplete
            .as_ref()
            .filter(|_| open.watch.was_cut_short() && !deadline.has_passed())
        {
            log::debug!("{name} is passed over: {why}");
            self.passed_over.push(open);
            return None;
        }
        self.all.push(self.keeps_open.then_some(open));
        Some(Namespace { name, table, pod: None })
    }

    fn read(
        &mut self,
        name: NamespaceName,
        opened: io::Result<OpenNamespace>,
        deadline: Deadline,
    ) -> Namespace {
        let mut report = |lines| progress::set("reading another namespace's mount table", lines);
        self.add(Opened::read(name, opened, deadline, &mut report))
    }

    fn add(&mut self, Opened { name, open, mut table }: Opened) -> Namespace {
        if name.inode.is_none() && !table.mounts.iter().any(|mount| *mount.point == *b"/") {
            table.incomplete.get_or_insert(
                "a chroot hides part of the table, and the guard may not enter".into(),
            );
        }
        self.inodes.extend(name.inode);
        self.all.push(open.filter(|_| self.keeps_open));
        Namespace { name, table, pod: None }
    }
}

impl Opened {
    fn read(
        name: NamespaceName,
        opened: io::Result<OpenNamespace>,
        deadline: Deadline,
        report: &mut dyn FnMut(usize),
    ) -> Self {
        match opened {
            Ok(mut open) => {
                Self { name, table: open.watch.read_reporting(deadline, report), open: Some(open) }
            }
            Err(error) => {
                let table = MountTable::unreadable(format!("the table cannot be opened: {error}"));
                Self { name, table, open: None }
            }
        }
    }
}

/// The namespaces other than `known` that threads are in, and the processes whose namespace the
/// guard may not see.
pub fn search(known: &HashSet<u64>) -> io::Result<(Vec<Inhabited>, Vec<u32>)> {
    let (mut by_inode, mut unnamed) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for pid in processes::all()? {
        // Each thread can have a namespace of its own, and the first one may have ended.
        for thread in processes::threads(pid).unwrap_or_else(|_| vec![pid]) {
            match files::if_exists(inode_of(&format!("/proc/{pid}/task/{thread}"))) {
                Ok(Some(inode)) if !known.contains(&inode) => {
                    by_inode.entry(inode).or_default().push(thread)
                }
                Ok(_) => {}
                Err(_) => {
                    unnamed.push(pid);
                    break;
                }
            }
        }
    }
    let inhabited = by_inode.into_iter().filter_map(|(inode, threads)| {
        Some(Inhabited { inode, owner: owner_of(inode, &threads)?, threads })
    });
    Ok((inhabited.collect(), unnamed))
}

/// Returns None if all the threads have ended or left the namespace.
fn owner_of(inode: u64, threads: &[u32]) -> Option<NamespaceOwner> {
    threads.iter().find_map(|thread| match File::open(format!("/proc/{thread}/ns/mnt")) {
        Ok(handle) => fstat(&handle)
            .is_ok_and(|stat| stat.st_ino == inode)
            .then(|| trust::namespace_owner(&handle.into(), threads)),
        Err(error) if files::is_gone(&error) => None,
        Err(_) => Some(NamespaceOwner::Root),
    })
}

fn inode_of(task: &str) -> io::Result<u64> {
    let link = fs::read_link(format!("{task}/ns/mnt"))?;
    inode_in(link.as_os_str().as_bytes()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The number in `mnt:[N]`.
fn inode_in(name: &[u8]) -> Option<u64> {
    str::from_utf8(name.strip_prefix(b"mnt:[")?.strip_suffix(b"]")?).ok()?.parse().ok()
}

/// A namespace in which nothing runs, such as a snap's, is left alone: safety rule 13. The one that
/// kubens keeps for the kubelet counts even while the kubelet is stopped.
fn pinned_for_the_kubelet(table: &MountTable) -> impl Iterator<Item = (u64, &BytePath)> {
    let pins = table.mounts.iter().filter(|mount| *mount.point == *KUBENS_PIN.as_bytes());
    pins.filter_map(|mount| Some((inode_in(&mount.root)?, &mount.point)))
}

/// Tries one thread after another. Absent if all of them have ended or left the namespace.
fn open_through_any(inode: u64, threads: &[u32]) -> Option<(u32, io::Result<OpenNamespace>)> {
    let mut failure = None;
    for &thread in threads {
        let task = format!("/proc/{thread}");
        let opened = open_through(&task, inode);
        match files::if_exists(inode_of(&task)) {
            Ok(now) if now != Some(inode) => {}
            _ if opened.is_ok() => return Some((thread, opened)),
            _ => failure = Some((thread, opened)),
        }
    }
    failure
}

fn open_through(task: &str, inode: u64) -> io::Result<OpenNamespace> {
    let (link, root) = (format!("{task}/ns/mnt"), format!("{task}/root"));
    // A chrooted process sees only the mounts below its root.
    if fs::read_link(&root)? != Path::new("/") {
        return open_from_inside(link.as_ref(), inode);
    }
    let (root, handle) = (namespace::open_directory(&root)?, File::open(link)?.into());
    Ok(OpenNamespace { watch: open_table(task)?, root: Some(root), handle: Some(handle) })
}

fn open_from_inside(link: &Path, inode: u64) -> io::Result<OpenNamespace> {
    let handle = OwnedFd::from(File::open(link)?);
    if fstat(&handle)?.st_ino != inode {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "another mount covers the namespace's file",
        ));
    }
    let (table, root) = namespace::open_table_and_root(&handle)?;
    let watch = Watch::new(table, format!("the table of mnt:[{inode}]"));
    Ok(OpenNamespace { watch, root: Some(root), handle: Some(handle) })
}

/// Anybody may read a process's table. Absent if it is one of `known`, or the process has ended.
fn open_unnamed<'a>(
    pid: u32,
    known: impl Iterator<Item = &'a MountTable>,
) -> io::Result<Option<OpenNamespace>> {
    let task = format!("/proc/{pid}");
    let open = || {
        let first = mountinfo::first_mount_id(&task)?;
        let is_known = known.flat_map(|table| &table.mounts).any(|mount| Some(mount.id) == first);
        (!is_known).then(|| open_table(&task)).transpose()
    };
    match open() {
        // A zombie has no namespace, which the kernel reports as EINVAL.
        Err(error) if files::is_gone(&error) || error.kind() == io::ErrorKind::InvalidInput => {
            Ok(None)
        }
        opened => Ok(opened?.map(|watch| OpenNamespace { watch, root: None, handle: None })),
    }
}

pub fn open_table(task: &str) -> io::Result<Watch> {
    let path = format!("{task}/mountinfo");
    Ok(Watch::new(File::open(&path)?, path))
}
