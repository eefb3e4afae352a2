//! What the checks decide: findings, and the actions that would mend them.

mod action;
mod finding;
mod step;

pub use self::action::{Action, Reason, Status};
pub use self::finding::{Finding, Lack, Severity};
pub use self::step::{Step, Unmount};
