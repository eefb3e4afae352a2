//! Thin layers over the operating system.

pub mod clock;
pub mod deadline;
pub mod destination;
pub mod files;
pub mod link;
pub mod lock;
pub mod logging;
pub mod namespace;
pub mod probe;
pub mod process;
pub mod progress;
pub mod reach;
pub mod socket;
pub mod state;
pub mod sys;
pub mod trust;
pub mod walk;
