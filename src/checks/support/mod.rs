//! What the checks share.

pub mod cut;
pub mod hurry;
mod planner;
mod required;
pub mod unmounting;
pub mod user_namespace;

pub use self::planner::Planner;
pub use self::required::{Required, insists_on};
