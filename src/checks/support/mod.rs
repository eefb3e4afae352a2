//! What the checks share.

mod foreign;
mod planner;
mod required;

pub use self::planner::Planner;
pub use self::required::Required;
