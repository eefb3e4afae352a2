//! systemd's file formats and programs.

pub mod env_file;
pub mod link;
pub mod run_arguments;
pub mod systemctl;
pub mod unit;
pub mod words;
