//! Kubelet versions, and the one table of what differs between them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::checkpoint::Kind;
use super::pick::Rule;

/// What a kubelet does differently by version. tests/e2e/matrix/README.md has the evidence for each boundary.
#[derive(Clone, Copy)]
pub struct Behaviour {
    pub mount_rule: Rule,
    pub runs_on_v2: bool,
    /// On v1, it cannot do without the pids controller.
    pub needs_v1_pids: bool,
    /// On v1, its cgroups must exist in the hugetlb hierarchy too.
    pub validates_v1_hugetlb: bool,
    pub has_dockershim: bool,
    /// The versions of the CRI that it speaks.
    pub speaks_cri_v1: bool,
    pub speaks_cri_v1alpha2: bool,
    /// The gate KubeletInUserNamespace.
    user_namespace: Stage,
    /// cAdvisor asks each NFS mount for its size at the start, with no deadline.
    pub waits_for_nfs: bool,
    /// Whether the kubelet enables cpuset behind systemd's back: under CPU policy `none`, and under `static`.
    enables_cpuset_itself: (bool, bool),
    /// The gates MemoryManager, InPlacePodVerticalScaling and DynamicResourceAllocation.
    memory_manager: Stage,
    pod_resize: Stage,
    claims: Stage,
    /// The default of failCgroupV1, where it exists.
    fail_cgroup_v1: Option<bool>,
    /// The KubeletCgroupDriverFromCRI gate.
    driver_from_runtime: Stage,
}

impl Behaviour {
    /// Versions outside this range behave like its ends.
    const MINORS: std::ops::RangeInclusive<u16> = 17..=37;

    fn of_minor(minor: u16) -> Self {
        Self {
            mount_rule: if minor < 21 { Rule::Last } else { Rule::Shortest },
            runs_on_v2: minor >= 19,
            needs_v1_pids: minor < 22,
            validates_v1_hugetlb: minor >= 18,
            has_dockershim: minor < 24,
            speaks_cri_v1: minor >= 23,
            speaks_cri_v1alpha2: minor < 26,
            user_namespace: Stage::at(minor, [22, 37, NOT_YET]),
            waits_for_nfs: (21..32).contains(&minor),
            enables_cpuset_itself: ((22..32).contains(&minor), minor >= 22),
            memory_manager: Stage::at(minor, [21, 22, 32]),
            pod_resize: Stage::at(minor, [27, 33, 35]),
            // The gate has had a checkpoint since 1.27, and stayed off by default while it was beta.
            claims: Stage::at(minor, [27, 34, 35]),
            fail_cgroup_v1: (minor >= 31).then_some(minor >= 35),
            driver_from_runtime: Stage::at(minor, [28, 31, 34]),
        }
    }

    /// How a kubelet of `version` may behave: one way if it is known, else every way.
    pub fn possible(version: Option<Version>) -> impl Iterator<Item = Self> {
        version.map_or(Self::MINORS, |known| known.minor..=known.minor).map(Self::of_minor)
    }

    pub fn refuses_v1_by_default(self) -> bool {
        self.fail_cgroup_v1 == Some(true)
    }

    pub fn refuses_v1(self, settings: &Settings) -> bool {
        self.fail_cgroup_v1.is_some_and(|default| settings.fail_cgroup_v1.unwrap_or(default))
    }

    pub fn asks_runtime_for_driver(self, settings: &Settings) -> bool {
        self.driver_from_runtime.is_on(settings.driver_from_runtime, settings)
    }

    /// Whether the kubelet fails when systemd turns cpuset off under it: kubernetes issue 122955.
    pub fn loses_cpuset(self, settings: &Settings) -> bool {
        let (under_none, under_static) = self.enables_cpuset_itself;
        if settings.managers.cpu_policy == "static" { under_static } else { under_none }
    }

    /// Whether the kubelet starts in spite of what a user namespace denies it.
    pub fn tolerates_a_user_namespace(self, settings: &Settings) -> bool {
        self.user_namespace.is_on(settings.in_user_namespace, settings)
    }

    pub fn reads_checkpoint(self, kind: Kind, settings: &Settings) -> bool {
        let resizes = self.pod_resize.is_on(settings.managers.resize_gate, settings);
        match kind {
            Kind::Cpu => true,
            Kind::Memory => self.memory_manager.is_on(settings.managers.memory_gate, settings),
            Kind::EarlyPods => resizes && self.pod_resize == Stage::Alpha,
            Kind::Pods | Kind::ActuatedPods => resizes && self.pod_resize != Stage::Alpha,
            Kind::Claims => self.claims.is_on(settings.managers.claims_gate, settings),
        }
    }
}

const NOT_YET: u16 = u16::MAX;

/// How far a feature gate has come. From beta on it is on by default.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Absent,
    Alpha,
    Beta,
    Locked,
}

impl Stage {
    /// The gate reached its stages in these releases.
    fn at(minor: u16, releases: [u16; 3]) -> Self {
        let reached = releases.iter().filter(|&&release| minor >= release).count();
        [Self::Absent, Self::Alpha, Self::Beta, Self::Locked][reached]
    }

    fn is_on(self, gate: Option<bool>, settings: &Settings) -> bool {
        match self {
            Self::Absent => false,
            Self::Alpha => gate.or(settings.all_alpha).unwrap_or(false),
            Self::Beta => gate.or(settings.all_beta).unwrap_or(true),
            Self::Locked => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version {
    minor: u16,
    patch: Option<u16>,
}

impl Version {
    pub fn has_minor_of(self, other: Self) -> bool {
        self.minor == other.minor
    }

    pub fn is_newer_than_known(self) -> bool {
        self.minor > *Behaviour::MINORS.end()
    }
}

impl FromStr for Version {
    type Err = &'static str;

    /// Reads `1.30`, `v1.30.3` and a vendor's `v1.30.3-eks-a737599`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let release = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next();
        let numbers: Result<Vec<u16>, _> =
            release.unwrap_or_default().split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err("expected a version such as 1.30 or 1.30.3"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(out, ".{patch}"))
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendor_suffixes_are_dropped_and_placeholders_refused() {
        let read = |text: &str| text.parse::<Version>().ok().map(String::from);
        assert_eq!(read("v1.30.3-eks-a737599").unwrap(), "1.30.3");
        assert_eq!(read("v1.27.4+rke2r1").unwrap(), "1.27.4");
        assert_eq!(read("1.19").unwrap(), "1.19");
        for text in ["v0.0.0-master+$Format:%h$", "1", "1.x", "1.2.3.4", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
