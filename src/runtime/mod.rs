//! Asking the container runtime for its cgroup driver.

pub mod cri;
pub mod docker;
mod grpc;
mod protobuf;
