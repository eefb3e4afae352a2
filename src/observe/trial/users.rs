//! The ids that the kubelet gives to pods' user namespaces.
//!
//! If the node has a user called `kubelet`, it asks `getsubids` for that user's range. It then
//! insists that the range of each pod is inside it.

use std::env;
use std::path::PathBuf;

use crate::observe::options::Options;
use crate::observe::paths;
use crate::os::{files, process, reach};

pub const PASSWD: &str = "/etc/passwd";
const MOST_PODS: usize = 2000;

/// The node's files from which the kubelet learns its range. Without them it takes every id.
pub fn files(options: &Options) -> Vec<PathBuf> {
    if !has_its_own_range() {
        return Vec::new();
    }
    let getsubids = getsubids(options);
    // The sandbox cannot reach a directory service.
    if getsubids.is_some() && has_remote_ranges() {
        return Vec::new();
    }
    let shell = getsubids.as_deref().and_then(paths::interpreter_of_script);
    [PASSWD, "/etc/subuid", "/etc/subgid"]
        .map(PathBuf::from)
        .into_iter()
        .chain(getsubids)
        .chain(shell)
        .collect()
}

/// One small file in the directory of each pod that has a user namespace.
pub fn ranges_of_pods(options: &Options) -> Vec<PathBuf> {
    let pods = reach::read_dir(&options.root_dir().join("pods")).into_iter().flatten().flatten();
    pods.map(|pod| pod.path().join("userns")).take(MOST_PODS).collect()
}

fn has_its_own_range() -> bool {
    any_line(PASSWD, |line| line.starts_with("kubelet:"))
}

fn has_remote_ranges() -> bool {
    let is_remote =
        |line: &str| line.strip_prefix("subid:").is_some_and(|source| source.trim() != "files");
    any_line("/etc/nsswitch.conf", is_remote)
}

fn getsubids(options: &Options) -> Option<PathBuf> {
    let directories = options.command.variable("PATH").unwrap_or(process::DEFAULT_PATH.as_ref());
    let mut files = env::split_paths(directories).map(|directory| directory.join("getsubids"));
    files.find(|file| file.is_absolute() && reach::is_file(file))
}

fn any_line(file: &str, accepts: impl Fn(&str) -> bool) -> bool {
    String::from_utf8_lossy(&files::read_small(file).unwrap_or_default()).lines().any(accepts)
}
