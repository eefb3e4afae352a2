//! What the checks share.

mod foreign;
mod planner;
mod required;
mod view;

pub use self::planner::Planner;
pub use self::required::Required;
pub use self::view::{Kubelet, Unknown, View};
