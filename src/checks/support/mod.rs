//! What the checks share.

pub mod cut;
mod planner;
mod required;
pub mod user_namespace;

pub use self::planner::Planner;
pub use self::required::Required;
