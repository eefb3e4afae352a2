//! How a kubelet reads its settings and sees the node.

pub mod config;
pub mod flags;
pub mod pick;
mod settings;
mod version;
mod yaml;

pub use self::settings::{Reserved, Settings};
pub use self::version::{Behaviour, Version};
use crate::model::path::{BytePath, components};

/// The UID in `.../pods/UID/volumes/...`, where the kubelet keeps a pod's volumes.
pub fn pod_of_volume(path: &[u8]) -> Option<String> {
    let names: Vec<_> = components(path).collect();
    names.windows(3).find_map(|names| match names {
        [b"pods", uid, b"volumes" | b"volume-subpaths"] => Some(BytePath::new(uid).to_string()),
        _ => None,
    })
}
