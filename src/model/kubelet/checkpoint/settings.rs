//! The settings with which the kubelet compares its checkpoints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ALL_MEMORY, Amounts, CpuSet};
use crate::model::kubelet::config::Keys;
use crate::model::kubelet::flags;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Managers {
    pub cpu_policy: String,
    pub reserved_cpus: CpuSet,
    pub has_strict_cpu_reservation: bool,
    pub memory_policy: String,
    /// By NUMA node. Absent if the guard cannot read it.
    pub reserved_memory: Option<BTreeMap<u32, Amounts>>,
    /// The gates MemoryManager and InPlacePodVerticalScaling.
    pub memory_gate: Option<bool>,
    pub resize_gate: Option<bool>,
}

impl Managers {
    pub(in crate::model::kubelet) fn of(keys: &Keys) -> Self {
        let or = |value: &Option<String>, default: &str| {
            value.clone().filter(|it| !it.is_empty()).unwrap_or(default.into())
        };
        let gate = |name: &str| *keys.feature_gates.as_ref()?.get(name)?;
        let strict = keys.cpu_manager_policy_options["strict-cpu-reservation"].as_str();
        Self {
            cpu_policy: or(&keys.cpu_manager_policy, "none"),
            reserved_cpus: keys
                .reserved_system_cpus
                .as_str()
                .and_then(|it| it.parse().ok())
                .unwrap_or_default(),
            has_strict_cpu_reservation: strict.and_then(flags::boolean).unwrap_or(false),
            memory_policy: or(&keys.memory_manager_policy, "None"),
            reserved_memory: keys
                .reserved_memory
                .as_array()
                .into_iter()
                .flatten()
                .try_fold(BTreeMap::new(), add_reservation),
            memory_gate: gate("MemoryManager"),
            resize_gate: gate("InPlacePodVerticalScaling"),
        }
    }
}

fn add_reservation(
    mut all: BTreeMap<u32, Amounts>,
    reservation: &Value,
) -> Option<BTreeMap<u32, Amounts>> {
    let node =
        all.entry(reservation["numaNode"].as_u64().unwrap_or(0).try_into().ok()?).or_default();
    for (resource, amount) in reservation["limits"].as_object()? {
        node.insert(page_size(resource)?, amount.as_u64().or_else(|| bytes(amount.as_str()?))?);
    }
    Some(all)
}

/// The key in `Amounts` of `memory` or `hugepages-2Mi`.
pub fn page_size(resource: &str) -> Option<u64> {
    if resource == "memory" {
        Some(ALL_MEMORY)
    } else {
        bytes(resource.strip_prefix("hugepages-")?)
    }
}

/// A quantity that is a whole number with a suffix, such as `100Mi`.
fn bytes(quantity: &str) -> Option<u64> {
    let (number, suffix) =
        quantity.split_at(quantity.find(|it: char| !it.is_ascii_digit()).unwrap_or(quantity.len()));
    let power =
        |suffixes: [&str; 5]| suffixes.iter().position(|it| *it == suffix).map(|it| it as u32);
    let binary = power(["", "Ki", "Mi", "Gi", "Ti"]).map(|it| 1024_u64.pow(it));
    let unit = binary.or_else(|| power(["", "k", "M", "G", "T"]).map(|it| 1000_u64.pow(it)))?;
    number.parse::<u64>().ok()?.checked_mul(unit)
}
