//! How the kernel, the kubelet and systemd behave. Nothing here touches the system.

pub mod boot;
pub mod cgroups;
pub mod kubelet;
pub mod mounts;
pub mod path;
pub mod systemd;
pub mod text;
pub mod words;
