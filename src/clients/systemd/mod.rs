//! Asking the running systemd.

pub mod dbus;
pub mod manager;
mod patience;
pub mod systemctl;

pub use self::patience::Patience;
