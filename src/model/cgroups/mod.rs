//! Hierarchies, and what the names in them mean.

mod hierarchy;
pub mod names;
pub mod orphans;
pub mod owner;

pub use self::hierarchy::{CGROUP_DIRECTORY, Hierarchies, Hierarchy, Layout, Memberships, UNIFIED};
