//! systemd's file formats and command lines.

pub mod env_file;
pub mod journal;
pub mod preparations;
pub mod requirements;
pub mod run_arguments;
pub mod syntax;
pub mod unit;
