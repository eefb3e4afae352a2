//! Act: the only code that changes the node.

pub mod cgroup;
pub mod cgroup_tree;
pub mod link;
mod lock;
pub mod notes;
mod scopes;
mod unmount;
mod walk;

pub use self::lock::Lock;
use self::unmount::Unmounter;
use crate::facts::Node;
use crate::observe::mountinfo::Watch;
use crate::os::deadline::Deadline;
use crate::os::{log, progress};
use crate::plan::{Action, Status, Step};

/// The reason given for an unmount whose premises no longer hold. A new plan may succeed.
pub const TABLE_CHANGED: &str = "the mount table changed after it was judged";

/// Carries out the planned ones of `actions`, in order, and sets their status.
pub fn carry_out(
    actions: &mut [&mut Action],
    node: &Node,
    watch: Option<Watch>,
    deadline: Deadline,
) {
    let mut unmounter = Unmounter::new(&node.table, watch, deadline);
    notes::before_collapsing(actions);
    for position in 0..actions.len() {
        progress::set("repairing", position);
        if !actions[position].is_planned() {
            continue;
        }
        if deadline.has_passed() {
            actions[position].status =
                Status::Refused("time ran out; the next run goes on from here".into());
            continue;
        }
        // A log can block, so everything is confirmed after it.
        match &actions[position].step {
            Step::Unmount { mounts, .. } => {
                unmounter.log(mounts);
                unmounter.drop_outdated(&mut actions[position..]);
            }
            step => log::notice(format_args!("about to {step}")),
        }
        let action = &mut *actions[position];
        if !action.is_planned() {
            continue;
        }
        let outcome = match &action.step {
            Step::Unmount { mounts, is_spare_layer, .. } => {
                unmounter.unmount(mounts, *is_spare_layer)
            }
            Step::CreateCgroup { hierarchy, cgroup } => {
                cgroup::create_under(node, hierarchy, cgroup)
            }
            Step::RemoveCgroup { path } => cgroup::remove(path),
            Step::EnableControllers { path, controllers } => cgroup::enable(path, controllers),
            Step::StartSlice { unit } => cgroup::start_slice(unit, deadline),
            Step::ClearScopes { scopes } => scopes::clear(node, scopes, deadline),
        };
        action.status = match outcome {
            Ok(()) => Status::Done,
            Err(error) => Status::Failed(format!("{error:#}").into()),
        };
    }
}
