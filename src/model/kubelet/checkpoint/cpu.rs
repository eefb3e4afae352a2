//! The CPU manager's checkpoint: its `restoreState`, and `validateState` of the static policy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Managers, other_policy};

const POLICIES: [&str; 2] = ["none", "static"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuSet(BTreeSet<u16>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignments {
    policy: String,
    /// The CPUs of the containers that have none of their own.
    shared: CpuSet,
    exclusive: CpuSet,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    policy_name: String,
    default_cpu_set: String,
    #[serde(default)]
    entries: BTreeMap<String, Entry>,
    /// CPUs that whole pods have, in a later format.
    pod_entries: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    /// Up to 1.17.
    Container(String),
    Pod(BTreeMap<String, String>),
}

/// Returns None for a format that is not known.
pub fn parse(file: Value) -> Option<Assignments> {
    let file = File::deserialize(file).ok().filter(|file| file.pod_entries.is_none())?;
    let mut exclusive = CpuSet::default();
    for entry in file.entries.values() {
        let lists = match entry {
            Entry::Container(list) => vec![list],
            Entry::Pod(containers) => containers.values().collect(),
        };
        for list in lists {
            exclusive.0.extend(list.parse::<CpuSet>().ok()?.0);
        }
    }
    let shared = file.default_cpu_set.parse().ok()?;
    Some(Assignments { shared, policy: file.policy_name, exclusive })
}

impl Assignments {
    pub fn is_static(&self) -> bool {
        self.policy == "static"
    }

    pub fn mismatch(&self, managers: &Managers, online: &CpuSet) -> Option<String> {
        if !POLICIES.contains(&&*managers.cpu_policy) {
            return None;
        }
        other_policy(&self.policy, "cpuManagerPolicy", &managers.cpu_policy)
            .or_else(|| self.is_static().then(|| self.other_cpus(managers, online))?)
    }

    fn other_cpus(&self, managers: &Managers, online: &CpuSet) -> Option<String> {
        let known = CpuSet(&self.shared.0 | &self.exclusive.0);
        // A file without CPUs is filled anew, and a strict reservation keeps some out of it.
        let may_lack_some = known.0.is_empty() || managers.has_strict_cpu_reservation;
        let fits = known == *online || may_lack_some && known.0.is_subset(&online.0);
        (!fits).then(|| format!("it has the CPUs {known}, and the node now has {online}"))
    }
}

impl FromStr for CpuSet {
    type Err = ();

    /// Reads `0-3,8`.
    fn from_str(list: &str) -> Result<Self, ()> {
        let mut cpus = BTreeSet::new();
        for range in list.split(',').filter(|_| !list.is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<u16>().map_err(drop)?..=last.parse().map_err(drop)?);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(self.0.iter().copied());
        let ranges = cpus.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            single => single[0].to_string(),
        });
        out.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}
