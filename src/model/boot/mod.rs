//! What a boot does: the units that it starts, the commands that they run, and the files that they read.

pub mod commands;
pub mod containerd;
pub mod evidence;
pub mod files;
pub mod transaction;
