//! What the checks decide: findings, and the actions that would repair them.

mod action;
mod cause;
mod change;
mod finding;
mod step;

pub use self::action::{Action, ActiveKubelet, Reason, Status};
pub use self::cause::{Cause, Cure};
pub use self::change::{Change, Circumstances, FindKubelet};
pub use self::finding::{Finding, InvolvedPod, Lack, NoteToOwner, PodRole, Severity};
pub use self::step::{Step, Unmount};
