//! The files in which the kubelet keeps its allocations, and what a crash or a reboot does to them.
//!
//! Any other reason for which a kubelet refuses one shows in its trial.

mod cpu;
mod memory;
mod settings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::cpu::CpuSet;
pub use self::settings::Managers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Cpu,
    Memory,
    /// The pods' allocations, from 1.33.
    Pods,
    /// The pods' resources, as kubelets up to 1.32 store them.
    EarlyPods,
    /// What the runtime has been told of them, from 1.33.
    ActuatedPods,
    /// The claims of dynamic resource allocation.
    Claims,
}

/// What a checkpoint says, as far as the kubelet compares it with anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// No kubelet can read it, for this reason.
    Damaged(String),
    /// The guard could not read it, for this reason.
    Unreadable(String),
    Cpu(cpu::Assignments),
    Memory(memory::Machine),
    /// The checkpoint does not depend on the node, or has a format that the guard does not know.
    Sound,
    /// Only snapshots of earlier builds have this, for a file whose checksum was wrong.
    Corrupt(String),
}

/// What cAdvisor finds at the kubelet's start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: CpuSet,
    /// By NUMA node.
    pub memory: BTreeMap<u32, Amounts>,
}

/// Bytes by the size of a huge page, and under `ALL_MEMORY`.
pub type Amounts = BTreeMap<u64, u64>;
pub const ALL_MEMORY: u64 = 0;

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::Memory, Self::Pods, Self::EarlyPods, Self::ActuatedPods, Self::Claims];

    /// The checkpoint's name in the kubelet's root directory.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu_manager_state",
            Self::Memory => "memory_manager_state",
            Self::Pods => "allocated_pods_state",
            Self::EarlyPods => "pod_status_manager_state",
            Self::ActuatedPods => "actuated_pods_state",
            Self::Claims => "dra_manager_state",
        }
    }

    pub fn parse(self, text: &[u8]) -> State {
        let file: Value = match serde_json::from_slice(text) {
            Ok(file) => file,
            Err(_) if text.trim_ascii().is_empty() => return State::Damaged("it is empty".into()),
            Err(error) if error.is_eof() => return State::Damaged("it is cut short".into()),
            Err(error) => return State::Damaged(format!("line {} is not JSON", error.line())),
        };
        let known = match self {
            // In later formats a payload overrides the fields beside it.
            _ if file.get("data").is_some() => None,
            Self::Cpu => cpu::parse(file).map(State::Cpu),
            Self::Memory => memory::parse(file).map(State::Memory),
            _ => None,
        };
        known.unwrap_or(State::Sound)
    }
}

impl State {
    /// Whether `mismatch` reads the hardware.
    pub fn depends_on_hardware(&self) -> bool {
        match self {
            Self::Cpu(it) => it.is_static(),
            Self::Memory(it) => it.is_static(),
            _ => false,
        }
    }

    /// How it differs from what a kubelet with these settings expects.
    ///
    /// None under a policy that the guard does not know. That is probably a typo, for which the kubelet
    /// exits before it reads the file, and the file is valid again once the typo is fixed.
    pub fn mismatch(&self, managers: &Managers, hardware: &Hardware) -> Option<String> {
        match self {
            Self::Cpu(it) => it.mismatch(managers, &hardware.cpus),
            Self::Memory(it) => it.mismatch(managers, &hardware.memory),
            _ => None,
        }
    }
}

fn other_policy(written: &str, setting: &str, configured: &str) -> Option<String> {
    (written != configured).then(|| {
        format!("it was written under the policy {written:?}, and {setting} is {configured:?}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kubelet::Settings;
    use crate::model::kubelet::flags::Flags;

    /// As kubelet 1.34.3 wrote them, with one pod that has a CPU and memory of its own.
    const CPU: &str = r#"{"policyName":"static","defaultCpuSet":"0","entries":{"a19c820c7a3440d44a3a0558eb480cad":{"main":"1"}},"checksum":696430224}"#;
    const MEMORY: &str = r#"{"policyName":"Static","machineState":{"0":{"numberOfAssignments":1,"memoryMap":{"hugepages-2Mi":{"total":0,"systemReserved":0,"allocatable":0,"reserved":0,"free":0},"memory":{"total":3129434112,"systemReserved":209715200,"allocatable":2919718912,"reserved":67108864,"free":2852610048}},"cells":[0]}},"entries":{"a19c820c7a3440d44a3a0558eb480cad":{"main":[{"numaAffinity":[0],"type":"memory","size":67108864}]}},"checksum":1596708111}"#;
    /// As 1.32.2 wrote it.
    const PODS: &str = r#"{"data":"{\"allocationEntries\":{\"ceee8c2f18773e6a764a28469dc4ab59\":{\"main\":{\"requests\":{\"cpu\":\"10m\"}}}}}","checksum":2061279230}"#;
    const BYTES: u64 = 3_129_434_112;

    fn mismatch(kind: Kind, text: &str, flags: &str, cpus: &str, memory: &[u64]) -> String {
        let flags = Flags::parse(&flags.split(' ').map(Into::into).collect::<Vec<_>>()).unwrap();
        let memory = (0..).zip(memory.iter().map(|&bytes| [(ALL_MEMORY, bytes)].into())).collect();
        let (state, hardware) =
            (kind.parse(text.as_bytes()), Hardware { cpus: cpus.parse().unwrap(), memory });
        assert!(state.depends_on_hardware(), "{state:?}");
        state
            .mismatch(&Settings::resolve(Vec::new(), flags).unwrap().managers, &hardware)
            .unwrap_or_default()
    }

    #[test]
    fn real_files_pass_and_every_torn_one_shows() {
        let is_damaged = |kind: Kind, text: &[u8]| matches!(kind.parse(text), State::Damaged(_));
        for (kind, text) in [(Kind::Cpu, CPU), (Kind::Memory, MEMORY), (Kind::Pods, PODS)] {
            assert!(!is_damaged(kind, format!("{text}\n").as_bytes()), "{kind:?}");
            assert!(is_damaged(kind, &vec![0; text.len()]));
            assert!((0..text.len()).all(|end| is_damaged(kind, &text.as_bytes()[..end])));
        }
    }

    #[test]
    fn a_format_that_is_not_known_passes() {
        for text in [r#"{"data":"{}","policyName":"old"}"#, r#"{"policyName":1}"#, "{}"] {
            assert_eq!(Kind::Cpu.parse(text.as_bytes()), State::Sound);
        }
    }

    #[test]
    fn the_policy_and_the_cpus_must_be_the_same() {
        let fixed = "--cpu-manager-policy=static";
        let options = "--cpu-manager-policy-options";
        let strict = &format!("{fixed} {options}=strict-cpu-reservation=true {options}=a=b");
        let other_policy =
            r#"it was written under the policy "static", and cpuManagerPolicy is "none""#;
        for (flags, cpus, expected) in [
            (fixed, "0-1", ""),
            ("", "0-1", other_policy),
            ("--cpu-manager-policy=Static", "0-2", ""),
            (fixed, "0-2,5", "it has the CPUs 0-1, and the node now has 0-2,5"),
            (fixed, "0", "it has the CPUs 0-1, and the node now has 0"),
            (strict, "0-2", ""),
            (strict, "0", "it has the CPUs 0-1, and the node now has 0"),
        ] {
            assert_eq!(mismatch(Kind::Cpu, CPU, flags, cpus, &[]), expected);
        }
    }

    #[test]
    fn the_memory_must_be_the_same() {
        let mismatch =
            |memory| mismatch(Kind::Memory, MEMORY, "--memory-manager-policy=Static", "", memory);
        assert_eq!(mismatch(&[BYTES]), "");
        assert!(mismatch(&[BYTES - 4096]).ends_with("not the 3129430016 that are there now"));
        assert!(mismatch(&[BYTES, BYTES]).contains("other NUMA nodes"));
    }
}
