//! Clients of the node's services: the container runtime and systemd.

pub mod cri;
pub mod docker;
mod grpc;
mod protobuf;
pub mod systemd;
