//! What the guard decides, from saved tables and snapshots. Nothing here reads or changes a node.

mod cgroups;
mod command_line;
mod culprits;
mod evidence;
mod explain;
mod fleet;
mod hidden_flags;
mod leaks;
mod look_alikes;
mod mounts;
mod needs;
mod pastes;
mod piles;
mod reboots;
mod replay;
mod starts;
mod support;
