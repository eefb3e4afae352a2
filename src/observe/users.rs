//! The layers of a collapsed stack that are left in ordinary users' mount namespaces.
//!
//! A user decides how large their table is, so each is read within fixed limits: safety rule 13.

use std::collections::BTreeMap;
use std::io;

use super::namespaces;
use super::need::Reading;
use crate::facts::{Collapsed, UsersStack};
use crate::os::deadline::{Deadline, Wait};
use crate::os::trust::NamespaceOwner;

const TABLE_BYTES: u64 = 2 << 20;
const MOST_NAMESPACES: usize = 64;

impl Reading<'_> {
    pub fn users_stacks(&mut self) {
        self.live.users_stacks = stacks(&self.live.unfinished.collapsed, self.deadline).into();
    }
}

/// The deepest such stack of each namespace.
fn stacks(collapsed: &[Collapsed], run: Deadline) -> io::Result<Vec<UsersStack>> {
    let deadline = run.for_wait(Wait::Reply);
    let (inhabited, _) = namespaces::search(&<_>::default())?;
    let of_users = inhabited.iter().filter(|namespace| namespace.owner == NamespaceOwner::User);
    let pids = of_users.map(|namespace| namespace.threads[0]).take(MOST_NAMESPACES);
    let in_time = pids.take_while(|_| !deadline.has_passed());
    Ok(in_time.filter_map(|pid| deepest(pid, collapsed, deadline)).collect())
}

/// Returns None also if the process has ended meanwhile.
fn deepest(pid: u32, collapsed: &[Collapsed], deadline: Deadline) -> Option<UsersStack> {
    let mut table = namespaces::open_table(&format!("/proc/{pid}")).ok()?;
    table.limit_to(TABLE_BYTES);
    let mut depths = BTreeMap::<_, usize>::new();
    for mount in table.read(deadline).mounts {
        if collapsed.iter().any(|stack| stack.is_source_of(&mount)) {
            *depths.entry(mount.point).or_default() += 1;
        }
    }
    let (point, depth) = depths.into_iter().max_by_key(|(_, depth)| *depth)?;
    Some(UsersStack { pid, point, depth })
}
