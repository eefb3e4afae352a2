//! The kubelet's cgroup names, and the paths that each driver makes of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::path::BytePath;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Cgroupfs,
    Systemd,
}

impl Driver {
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "cgroupfs" => Some(Self::Cgroupfs),
            "systemd" => Some(Self::Systemd),
            _ => None,
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Systemd { "systemd" } else { "cgroupfs" })
    }
}

/// A cgroup as the kubelet holds it: a list of words, whatever the driver.
#[derive(Clone, Debug, PartialEq)]
pub struct CgroupName(Vec<String>);

impl CgroupName {
    /// How cgroupRoot is read, under both drivers: the kubelet's `ParseCgroupfsToCgroupName`.
    pub fn from_slashes(path: &str) -> Self {
        match path.strip_prefix('/').unwrap_or(path) {
            "" => Self(Vec::new()),
            words => Self(words.split('/').map(str::to_owned).collect()),
        }
    }

    /// How reserved cgroups and the directories in the pod root are read. The systemd driver's
    /// `ParseSystemdToCgroupName` looks at the last component only.
    pub fn parse(path: &str, driver: Driver) -> Self {
        if driver == Driver::Cgroupfs {
            return Self::from_slashes(path);
        }
        let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let stem = last.strip_suffix(".slice").unwrap_or(last);
        if stem == "-" {
            return Self(Vec::new());
        }
        Self(stem.split('-').map(|word| word.replace('_', "-")).collect())
    }

    pub fn child(&self, word: &str) -> Self {
        Self(self.0.iter().cloned().chain([word.to_owned()]).collect())
    }

    pub fn last_word(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// Its path below a hierarchy's mount, as from `ToCgroupfs` or `ToSystemd`. An empty word makes
    /// no slice name: the kubelet panics.
    pub fn path(&self, driver: Driver) -> Option<BytePath> {
        if driver == Driver::Cgroupfs || self.0 == [""] {
            return Some(BytePath::cleaned(self.0.join("/")));
        }
        let words: Vec<_> = self.0.iter().map(|word| word.replace('-', "_")).collect();
        let slices = (1..=words.len()).map(|depth| format!("{}.slice", words[..depth].join("-")));
        let path = slices.fold(BytePath::root(), |path, slice| path.join(slice));
        (!words.iter().any(String::is_empty)).then_some(path)
    }
}

/// The cgroups that a kubelet with cgroupsPerQOS needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodTree {
    pub cgroup_root: BytePath,
    pub pod_root: BytePath,
    /// The pod root and the two QoS cgroups, whose children are pods.
    pub pod_parents: [BytePath; 3],
}

impl PodTree {
    pub fn new(cgroup_root: &str, driver: Driver) -> Option<Self> {
        let root = CgroupName::from_slashes(cgroup_root);
        let pods = root.child("kubepods");
        let pod_root = pods.path(driver)?;
        let qos = |class| pods.child(class).path(driver);
        Some(Self {
            cgroup_root: root.path(driver)?,
            pod_parents: [pod_root.clone(), qos("burstable")?, qos("besteffort")?],
            pod_root,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_root_follows_the_driver() {
        for (root, cgroupfs, systemd) in [
            ("/", "/kubepods", "/kubepods.slice"),
            ("kubelet", "/kubelet/kubepods", "/kubelet.slice/kubelet-kubepods.slice"),
            ("/a.slice", "/a.slice/kubepods", "/a.slice.slice/a.slice-kubepods.slice"),
            ("/a-b", "/a-b/kubepods", "/a_b.slice/a_b-kubepods.slice"),
            ("/a/b", "/a/b/kubepods", "/a.slice/a-b.slice/a-b-kubepods.slice"),
        ] {
            let pod_root = |driver| PodTree::new(root, driver).unwrap().pod_root.to_string();
            assert_eq!(pod_root(Driver::Cgroupfs), cgroupfs);
            assert_eq!(pod_root(Driver::Systemd), systemd);
        }
    }

    #[test]
    fn a_trailing_slash_makes_no_slice() {
        assert!(PodTree::new("/a/", Driver::Systemd).is_none());
        assert!(PodTree::new("/a/", Driver::Cgroupfs).is_some());
    }

    #[test]
    fn the_systemd_driver_reads_only_the_last_component() {
        for (name, path) in [
            ("/system.slice", "/system.slice"),
            ("-.slice", "/"),
            ("/kube-reserved", "/kube.slice/kube-reserved.slice"),
            ("/system.slice/kubelet.service", "/kubelet.service.slice"),
        ] {
            let parsed = CgroupName::parse(name, Driver::Systemd).path(Driver::Systemd);
            assert_eq!(parsed, Some(BytePath::new(path)));
        }
    }
}
