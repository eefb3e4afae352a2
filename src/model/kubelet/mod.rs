//! How a kubelet reads its settings and sees the node.

pub mod certificate;
pub mod checkpoint;
mod complaint;
pub mod config;
pub mod disk;
pub mod eviction;
pub mod flags;
pub mod ignored;
pub mod layers;
pub mod log;
pub mod matcher;
mod phrases;
pub mod pick;
pub mod pods;
pub mod refusal;
pub mod settings;
pub mod sysctls;
mod version;
pub mod yaml;

pub use self::complaint::Complaint;
pub use self::settings::{DEFAULT_ROOT_DIR, Reserved, Server, Settings};
pub use self::version::{Behaviour, Version};
