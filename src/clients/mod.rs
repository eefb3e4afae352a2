//! Clients of the node's services: the container runtime and systemd.

pub mod cri;
pub mod docker;
pub mod grpc;
pub mod http2;
pub mod protobuf;
pub mod systemd;
