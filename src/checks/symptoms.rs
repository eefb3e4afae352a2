//! Finding the checks that explain an error, by its text.

use anstream::adapter::strip_str;

use super::{ALL, Check, kubelet_settings, mount_count, mount_stack};
use crate::model::kubelet::log::fatal_line;

/// Each check's symptoms, each as its parts in plain form.
pub struct Symptoms(Vec<(&'static Check, Vec<Vec<String>>)>);

impl Symptoms {
    pub fn new() -> Self {
        let parts = |symptom: &&str| symptom.split(" ... ").map(plain).collect();
        Self(ALL.iter().map(|check| (check, check.symptoms.iter().map(parts).collect())).collect())
    }

    /// A fatal line that no other check explains is for the kubelet's trial to find.
    pub fn checks_or_settings_for(&self, error: &str) -> Vec<&'static Check> {
        let checks = self.checks_for(error);
        // In a journal, the line follows the name of the process.
        let mut lines =
            error.lines().flat_map(|line| [line, line.split_once("]: ").unwrap_or_default().1]);
        let is_fatal = |line| fatal_line(line).is_some();
        let is_quoted = error.contains("command failed");
        if checks.is_empty() && (is_quoted || lines.any(is_fatal)) {
            vec![&kubelet_settings::CHECK]
        } else {
            checks
        }
    }

    pub fn checks_for(&self, error: &str) -> Vec<&'static Check> {
        let error = strip_str(error).to_string();
        let plain_error = plain(&error);
        let appears = |parts: &Vec<String>| {
            parts
                .iter()
                .try_fold(&*plain_error, |rest, part| Some(rest.split_once(part)?.1))
                .is_some()
        };
        let matching = self.0.iter().filter(|(_, symptoms)| symptoms.iter().any(appears));
        let is_of_a_full_table =
            |check: &Check| [mount_stack::CHECK.id, mount_count::CHECK.id].contains(&check.id);
        let checks = matching.map(|(check, _)| *check);
        checks
            .filter(|check| !is_of_a_full_table(check) || !is_out_of_other_space(&error))
            .collect()
    }
}

/// A full disk, inotify, keyrings and namespaces fail with the words of a full mount table. Go names
/// the call that failed just before them.
fn is_out_of_other_space(error: &str) -> bool {
    const OTHER_CALLS: &[&str] = &[
        "write",
        "mkdir",
        "mkdirat",
        "open",
        "openat",
        "symlink",
        "link",
        "rename",
        "close",
        "sync",
        "fork/exec",
        "unshare",
        "inotify_add_watch",
        "keyring",
        "key",
    ];
    let error = error.to_lowercase();
    let before = error.split(": no space left").next().unwrap_or_default();
    let clause = before.rsplit(": ").next().unwrap_or_default();
    clause.split([' ', '"', '=']).any(|word| OTHER_CALLS.contains(&word))
}

/// What tells the fault of `check` from the others that give the same error.
pub fn distinction(check: &Check) -> Option<&'static str> {
    Some(match check.id {
        "cgroup-leak" => {
            "/proc/mounts has cgroup mounts outside /sys/fs/cgroup, or of a container's cgroup"
        }
        "cgroup-root" => "the configuration sets cgroupRoot",
        "cgroup-controllers" => {
            "a controller is missing from /proc/cgroups or /sys/fs/cgroup/cgroup.controllers"
        }
        "cpuset" => "on cgroup v2, /sys/fs/cgroup/cgroup.subtree_control lacks cpuset",
        "mount-stack" => "one path is in /proc/mounts many times",
        "mount-count" => "/proc/mounts is long, with many different paths",
        "scope-leak" => "`systemctl list-units --type=scope --all` has many run-*.scope",
        "scope-names" => "those scopes are named by process id",
        "dead-mounts" => "`stat` of the mount hangs or fails",
        "stuck-pod" => "the pod is Terminating, or has been deleted",
        _ => return None,
    })
}

/// The ids of the checks that explain `error`.
pub fn ids_for(error: &str) -> Vec<String> {
    Symptoms::new().checks_for(error).iter().map(|check| check.id.into()).collect()
}

/// Only letters and digits count: logs and editors each quote, escape and wrap in their own way.
fn plain(text: &str) -> String {
    text.chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|character| character.to_ascii_lowercase())
        .collect()
}
