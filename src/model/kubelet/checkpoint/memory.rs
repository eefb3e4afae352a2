//! The memory manager's checkpoint: its `restoreState`, and `validateState` of the static policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checksum::{self, map, slice};
use super::settings::page_size;
use super::{ALL_MEMORY, Amounts, Managers, State, from_json, other_policy};

/// The node as it was when the checkpoint was written, by NUMA node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    policy: String,
    total: BTreeMap<u32, Amounts>,
    reserved: BTreeMap<u32, Amounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    policy_name: String,
    machine_state: BTreeMap<u32, NumaNode>,
    entries: BTreeMap<String, BTreeMap<String, Vec<Block>>>,
    checksum: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NumaNode {
    number_of_assignments: i64,
    memory_map: BTreeMap<String, Table>,
    cells: Vec<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Table {
    total: u64,
    system_reserved: u64,
    allocatable: u64,
    reserved: u64,
    free: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Block {
    numa_affinity: Vec<i64>,
    r#type: String,
    size: u64,
}

pub fn parse(text: &[u8]) -> Result<Machine, State> {
    let file: File = from_json(text)?;
    checksum::verify(file.checksum, [file.dump()])?;
    let by_node = |amount: fn(&Table) -> u64| {
        let amounts = |node: &NumaNode| {
            node.memory_map
                .iter()
                .filter_map(|(name, it)| Some((page_size(name)?, amount(it))))
                .collect()
        };
        file.machine_state.iter().map(|(&id, node)| (id, amounts(node))).collect()
    };
    Ok(Machine {
        total: by_node(|it| it.total),
        reserved: by_node(|it| it.system_reserved),
        policy: file.policy_name,
    })
}

impl File {
    fn dump(&self) -> String {
        let containers = |pod: &BTreeMap<String, Vec<Block>>| {
            map(pod.iter().map(|(name, blocks)| (name, slice(blocks.iter().map(Block::dump)))))
        };
        format!(
            "(*state.MemoryManagerCheckpoint){{PolicyName:(string){} MachineState:(state.NUMANodeMap){} \
             Entries:(state.ContainerMemoryAssignments){} Checksum:(checksum.Checksum)0}}",
            self.policy_name,
            map(self.machine_state.iter().map(|(id, node)| (id, node.dump()))),
            map(self.entries.iter().map(|(uid, pod)| (uid, containers(pod))))
        )
    }
}

impl NumaNode {
    fn dump(&self) -> String {
        format!(
            "<*>{{NumberOfAssignments:(int){} MemoryMap:(map[v1.ResourceName]*state.MemoryTable){} Cells:([]int){}}}",
            self.number_of_assignments,
            map(self.memory_map.iter().map(|(name, table)| (name, table.dump()))),
            slice(&self.cells)
        )
    }
}

impl Table {
    fn dump(&self) -> String {
        let Self { total, system_reserved, allocatable, reserved, free } = self;
        format!(
            "<*>{{TotalMemSize:(uint64){total} SystemReserved:(uint64){system_reserved} \
             Allocatable:(uint64){allocatable} Reserved:(uint64){reserved} Free:(uint64){free}}}"
        )
    }
}

impl Block {
    fn dump(&self) -> String {
        let Self { numa_affinity, r#type, size } = self;
        format!(
            "{{NUMAAffinity:([]int){} Type:(v1.ResourceName){type} Size:(uint64){size}}}",
            slice(numa_affinity)
        )
    }
}

impl Machine {
    pub fn is_static(&self) -> bool {
        self.policy == "Static" && !self.total.is_empty()
    }

    pub fn mismatch(&self, managers: &Managers, now: &BTreeMap<u32, Amounts>) -> Option<String> {
        other_policy(&self.policy, "memoryManagerPolicy", &managers.memory_policy)
            .or_else(|| self.is_static().then(|| self.other_memory(managers, now))?)
    }

    fn other_memory(&self, managers: &Managers, now: &BTreeMap<u32, Amounts>) -> Option<String> {
        if !self.total.keys().eq(now.keys()) {
            return Some(format!("it has other NUMA nodes than the {} of this machine", now.len()));
        }
        let differing = difference(&self.total, now).map(|it| format!("{it} that are there now"));
        let reserved = || difference(&self.reserved, managers.reserved_memory.as_ref()?);
        differing.or_else(|| reserved().map(|it| format!("{it} of reservedMemory")))
    }
}

fn difference(written: &BTreeMap<u32, Amounts>, now: &BTreeMap<u32, Amounts>) -> Option<String> {
    let mut amounts =
        written.iter().flat_map(|(node, amounts)| amounts.iter().map(move |it| (node, it)));
    amounts.find_map(|(node, (&page, &then))| {
        let now = now.get(node).and_then(|it| it.get(&page)).copied().unwrap_or(0);
        let what = if page == ALL_MEMORY {
            "memory".into()
        } else {
            format!("{} KiB huge pages", page >> 10)
        };
        (then != now)
            .then(|| format!("it has {then} bytes of {what} on NUMA node {node}, not the {now}"))
    })
}
