//! Sleeping until a mount changes, a pass answers or a signal comes.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::model::path::BytePath;
use crate::os::deadline::Deadline;
use crate::os::namespace;

/// Why the watcher cannot go on.
pub enum Interrupt {
    Stop,
    Failed(anyhow::Error),
}

/// Readable from the first SIGTERM or SIGINT on.
pub struct Signals(UnixStream);

/// The node's mount table, and the kubelet's if that is another.
pub struct Tables {
    node: File,
    node_root: BytePath,
    /// The kubelet's table, with the inode of its namespace.
    kubelets: Option<(u64, File)>,
}

impl<E: Into<anyhow::Error>> From<E> for Interrupt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT] {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self(reader))
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupt> {
        self.wait(Vec::new(), Deadline::after(duration)).map(drop)
    }

    /// Whether there is something to read before the deadline.
    pub fn await_input(&self, input: &impl AsFd, deadline: Deadline) -> Result<bool, Interrupt> {
        self.wait(vec![PollFd::new(input, PollFlags::IN)], deadline)
    }

    fn wait<'a>(
        &'a self,
        mut files: Vec<PollFd<'a>>,
        deadline: Deadline,
    ) -> Result<bool, Interrupt> {
        files.insert(0, PollFd::new(&self.0, PollFlags::IN));
        loop {
            match poll(&mut files, Timespec::try_from(deadline.remaining()).ok().as_ref()) {
                Err(Errno::INTR) => {}
                Err(errno) => return Err(Interrupt::Failed(errno.into())),
                Ok(_) if !files[0].revents().is_empty() => return Err(Interrupt::Stop),
                Ok(ready) => return Ok(ready > 0),
            }
        }
    }
}

impl Tables {
    pub fn new(node: File, node_root: &str) -> Self {
        Self { node, node_root: BytePath::new(node_root), kubelets: None }
    }

    /// A change since the last call counts, so none is missed during a pass.
    pub fn await_change(&self, signals: &Signals, deadline: Deadline) -> Result<(), Interrupt> {
        let tables = [&self.node].into_iter().chain(self.kubelets.as_ref().map(|table| &table.1));
        signals
            .wait(tables.map(|file| PollFd::new(file, PollFlags::PRI)).collect(), deadline)
            .map(drop)
    }

    /// Under kubens the pods' mounts never reach the host's table.
    pub fn follow(&mut self, pin: &BytePath) {
        let path = self.node_root.join(&**pin);
        let mut open = || -> io::Result<()> {
            let inode = fs::metadata(path.as_path())?.ino();
            if self.kubelets.as_ref().is_none_or(|table| table.0 != inode) {
                let (table, _) =
                    namespace::open_table_and_root(&File::open(path.as_path())?.into())?;
                self.kubelets = Some((inode, table));
            }
            Ok(())
        };
        if let Err(error) = open() {
            log::warn!("cannot watch the kubelet's mount namespace {pin}: {error}");
        }
    }
}
