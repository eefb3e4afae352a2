//! The CPU manager's checkpoint: its `restoreState`, and `validateState` of the static policy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::checksum::{self, map};
use super::{Managers, State, from_json, other_policy};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuSet(BTreeSet<u16>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignments {
    policy: String,
    /// For the containers that have no CPUs of their own.
    shared: CpuSet,
    exclusive: CpuSet,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    policy_name: String,
    default_cpu_set: String,
    entries: BTreeMap<String, Entry>,
    checksum: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    /// Up to 1.17.
    Container(String),
    Pod(BTreeMap<String, String>),
}

pub fn parse(text: &[u8]) -> Result<Assignments, State> {
    let file: File = from_json(text)?;
    // The kubelet lets a checksum of 0 pass, for the files of its first releases.
    if file.checksum != 0 {
        checksum::verify(file.checksum, ["map[string]string", "string"].map(|it| file.dump(it)))?;
    }
    let parse = |list: &str| {
        list.parse::<CpuSet>().map_err(|()| State::Damaged("it has an invalid list of CPUs".into()))
    };
    let mut exclusive = CpuSet::default();
    for entry in file.entries.values() {
        let lists = match entry {
            Entry::Container(list) => vec![list],
            Entry::Pod(containers) => containers.values().collect(),
        };
        for list in lists {
            exclusive.0.extend(parse(list)?.0);
        }
    }
    Ok(Assignments { shared: parse(&file.default_cpu_set)?, policy: file.policy_name, exclusive })
}

impl File {
    fn dump(&self, entry_type: &str) -> String {
        let entry = |entry: &Entry| match entry {
            Entry::Container(list) => list.clone(),
            Entry::Pod(containers) => map(containers),
        };
        format!(
            "(*state.CPUManagerCheckpoint){{PolicyName:(string){} DefaultCPUSet:(string){} \
             Entries:(map[string]{entry_type}){} Checksum:(checksum.Checksum)0}}",
            self.policy_name,
            self.default_cpu_set,
            map(self.entries.iter().map(|(key, value)| (key, entry(value))))
        )
    }
}

impl Assignments {
    pub fn is_static(&self) -> bool {
        self.policy == "static"
    }

    pub fn mismatch(&self, managers: &Managers, online: &CpuSet) -> Option<String> {
        other_policy(&self.policy, "cpuManagerPolicy", &managers.cpu_policy)
            .or_else(|| self.is_static().then(|| self.other_cpus(managers, online))?)
    }

    fn other_cpus(&self, managers: &Managers, online: &CpuSet) -> Option<String> {
        let (shared, reserved) = (&self.shared.0, &managers.reserved_cpus);
        let known = CpuSet(shared | &self.exclusive.0);
        let other = || format!("it has the CPUs {known}, and the node now has {online}");
        if shared.is_empty() {
            (!known.0.is_empty()).then(|| "it leaves no CPU to share".into())
        } else if !shared.is_disjoint(&self.exclusive.0) {
            Some("it shares a CPU that a container has for itself".into())
        } else if !known.0.is_subset(&online.0) {
            Some(other())
        } else if !managers.has_strict_cpu_reservation {
            match known == *online {
                true => (!reserved.0.is_subset(shared))
                    .then(|| format!("it gives a container one of the reserved CPUs {reserved}")),
                false => Some(other()),
            }
        } else if known == *online || !reserved.0.is_disjoint(shared) {
            Some("it shares CPUs that strict-cpu-reservation keeps from pods".into())
        } else {
            // Without reservedSystemCPUs the kubelet chooses them, which is not modelled.
            (!reserved.0.is_empty() && known.0 != &online.0 - &reserved.0).then(other)
        }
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
