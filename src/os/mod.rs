//! Thin layers over the operating system.

pub mod deadline;
pub mod link;
pub mod log;
pub mod process;
pub mod progress;
pub mod socket;
pub mod state;
pub mod sys;
