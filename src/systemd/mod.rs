//! systemd's file formats, its programs and its manager.

pub mod dbus;
pub mod env_file;
pub mod link;
pub mod manager;
mod patience;
pub mod run_arguments;
pub mod syntax;
pub mod systemctl;
pub mod unit;

pub use self::patience::Patience;
