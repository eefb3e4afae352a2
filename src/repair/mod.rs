//! Act: the only code that changes the node.

mod announce;
pub mod cgroup;
pub mod cgroup_tree;
mod checkpoint;
mod interrupt;
pub mod link;
mod lock;
mod mounts;
pub mod notes;
mod scopes;
mod shield;
mod slices;
pub mod verdict;

use anyhow::Result;

pub use self::announce::announce;
pub use self::interrupt::{defer_interrupts, is_interrupted};
pub use self::lock::Lock;
pub use self::mounts::MountRepairs;
pub use self::shield::Shield;
use crate::os::progress::Meter;
use crate::plan::{Action, Circumstances, Reason, Status, Step};

pub struct Executor<'a> {
    pub circumstances: Circumstances<'a>,
    /// None if the mount table is not open. Nothing is then unmounted.
    pub mounts: Option<MountRepairs<'a>>,
}

impl Executor<'_> {
    /// Carries out those of `actions` that are planned, in order, and sets their status.
    pub fn carry_out(&mut self, actions: &mut [&mut Action]) {
        let mut planned: Vec<_> = actions
            .iter_mut()
            .filter(|action| action.is_planned())
            .map(|action| &mut **action)
            .collect();
        let meter = Meter::start("repairing".into(), planned.len());
        let mut done = 0;
        while done < planned.len() {
            let rest = &mut planned[done..];
            done += match &mut self.mounts {
                _ if self.circumstances.deadline.has_passed() => {
                    rest[0].status = Status::Refused(Reason::OutOfTime);
                    1
                }
                Some(mounts) if rest[0].step.changes_propagated_mounts() => {
                    mounts.carry_out_some(rest, &meter)
                }
                _ => {
                    rest[0].status = status_of(self.take(&rest[0].step));
                    meter.advance(1);
                    1
                }
            };
        }
    }

    fn take(&self, step: &Step) -> Result<()> {
        match step {
            Step::Other(change) => change.carry_out(self.circumstances),
            _ => Err(Reason::from("the mount table is not open").into()),
        }
    }
}

/// A `Reason` is the guard's own refusal. Any other error is the system's.
fn status_of(outcome: Result<()>) -> Status {
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(()) => Status::Done,
        Err(Ok(reason)) => Status::Refused(reason),
        Err(Err(error)) => Status::Failed(format!("{error:#}").into()),
    }
}
