//! A throw-away node, and the means to break it, run the guard on it and see what changed.

mod container;
mod fuse;
mod guard;
mod hierarchies;
mod mounts;
mod node;
mod notes;
mod remedy;
mod root;
mod sandbox;
mod strace;
mod systemd;
mod table;
mod tracer;
mod users;
mod watcher;

pub use self::container::{BIDIRECTIONAL, Container, HOST_TO_CONTAINER, NONE, Volume};
pub use self::fuse::{Daemon, fuse};
pub use self::guard::{GUARD, Guard, Outcome};
pub use self::mounts::*;
pub use self::node::{ACCOUNT, KUBELET_DIRECTORY, Node, POD, PODS, Process, TOKEN};
pub use self::notes::{note, take_notes};
pub use self::remedy::*;
pub use self::sandbox::{Need, announce, sandbox, sandbox_with, skip};
pub use self::strace::Strace;
pub use self::systemd::{ASKER, exec_start, run_busy_systemd, run_systemd};
pub use self::table::{Mount, Sights, Table};
pub use self::tracer::{Call, Next, trace};
pub use self::users::*;
pub use self::watcher::{Watcher, eventually, hold_the_lock};
