//! The memory manager's checkpoint: its `restoreState`, and `validateState` of the static policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ALL_MEMORY, Amounts, Managers, other_policy};

/// BestEffort exists only on Windows.
const POLICIES: [&str; 2] = ["None", "Static"];

/// The node as it was when the checkpoint was written, by NUMA node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    policy: String,
    total: BTreeMap<u32, Amounts>,
}

/// Returns None for a format that is not known.
pub fn parse(file: Value) -> Option<Machine> {
    let amount = |(resource, table): (&String, &Value)| {
        Some((page_size(resource)?, table["total"].as_u64()?))
    };
    let numa_node = |(id, state): (&String, &Value)| {
        Some((
            id.parse().ok()?,
            state["memoryMap"].as_object()?.iter().map(amount).collect::<Option<_>>()?,
        ))
    };
    Some(Machine {
        policy: file["policyName"].as_str()?.into(),
        total: file["machineState"]
            .as_object()
            .into_iter()
            .flatten()
            .map(numa_node)
            .collect::<Option<_>>()?,
    })
}

/// The key in `Amounts` of `memory` or `hugepages-2Mi`.
fn page_size(resource: &str) -> Option<u64> {
    let Some(size) = resource.strip_prefix("hugepages-") else {
        return (resource == "memory").then_some(ALL_MEMORY);
    };
    let units = [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30)];
    units.iter().find_map(|(suffix, unit)| {
        size.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(*unit)
    })
}

impl Machine {
    pub fn is_static(&self) -> bool {
        self.policy == "Static" && !self.total.is_empty()
    }

    pub fn mismatch(&self, managers: &Managers, now: &BTreeMap<u32, Amounts>) -> Option<String> {
        if !POLICIES.contains(&&*managers.memory_policy) {
            return None;
        }
        other_policy(&self.policy, "memoryManagerPolicy", &managers.memory_policy)
            .or_else(|| self.is_static().then(|| self.other_memory(now))?)
    }

    fn other_memory(&self, now: &BTreeMap<u32, Amounts>) -> Option<String> {
        if !self.total.keys().eq(now.keys()) {
            return Some(format!("it has other NUMA nodes than the {} of this machine", now.len()));
        }
        let mut totals = self
            .total
            .iter()
            .flat_map(|(node, amounts)| amounts.iter().map(move |amount| (node, amount)));
        totals.find_map(|(node, (&page, &then))| {
            let now = now[node].get(&page).copied().unwrap_or(0);
            let what = match page {
                ALL_MEMORY => "memory".into(),
                _ => format!("{} KiB huge pages", page >> 10),
            };
            (then != now).then(|| {
                format!("it has {then} bytes of {what} on NUMA node {node}, not the {now} that are there now")
            })
        })
    }
}
