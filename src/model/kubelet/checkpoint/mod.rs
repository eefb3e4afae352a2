//! The files in which the kubelet keeps its allocations, and why it would refuse one.

mod checksum;
mod cpu;
mod memory;
mod settings;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;

pub use self::cpu::CpuSet;
pub use self::settings::Managers;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Cpu,
    Memory,
    /// The pods' allocations, from 1.33.
    Pods,
    /// The same, up to 1.32.
    EarlyPods,
}

/// What a checkpoint says, as far as the kubelet compares it with anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// No kubelet can read it, for this reason.
    Damaged(String),
    /// Its checksum or its fields are not those of the formats up to 1.35.
    Corrupt(String),
    Cpu(cpu::Assignments),
    Memory(memory::Machine),
    /// It does not depend on the node.
    Sound,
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
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Pods, Self::EarlyPods];

    /// In the kubelet's root directory.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu_manager_state",
            Self::Memory => "memory_manager_state",
            Self::Pods => "allocated_pods_state",
            Self::EarlyPods => "pod_status_manager_state",
        }
    }

    pub fn parse(self, text: &[u8]) -> State {
        let state = match self {
            _ if text.trim_ascii().is_empty() => Err(State::Damaged("it is empty".into())),
            Self::Cpu => cpu::parse(text).map(State::Cpu),
            Self::Memory => memory::parse(text).map(State::Memory),
            Self::Pods | Self::EarlyPods => self.parse_pods(text).map(|()| State::Sound),
        };
        state.unwrap_or_else(|refused| refused)
    }

    fn parse_pods(self, text: &[u8]) -> Result<(), State> {
        #[derive(Deserialize)]
        struct File {
            data: Option<String>,
            #[serde(default)]
            checksum: u64,
        }

        let File { data, checksum } = from_json(text)?;
        match data {
            // Up to 1.31 the checksum covers private fields of Go, which the file lacks.
            None if self == Self::EarlyPods => Ok(()),
            data => checksum::verify(checksum, [format!("(string){}", data.unwrap_or_default())]),
        }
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
    pub fn mismatch(&self, managers: &Managers, hardware: &Hardware) -> Option<String> {
        match self {
            Self::Cpu(it) => it.mismatch(managers, &hardware.cpus),
            Self::Memory(it) => it.mismatch(managers, &hardware.memory),
            _ => None,
        }
    }
}

fn from_json<T: DeserializeOwned>(text: &[u8]) -> Result<T, State> {
    serde_json::from_slice(text).map_err(|error| match error.classify() {
        Category::Eof => State::Damaged("it is cut short".into()),
        Category::Data => {
            State::Corrupt(format!("line {} has a value of the wrong type", error.line()))
        }
        _ => State::Damaged(format!("line {} is not JSON", error.line())),
    })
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
        let memory = (0..).zip(memory.iter().map(|&it| [(ALL_MEMORY, it)].into())).collect();
        let (state, hardware) =
            (kind.parse(text.as_bytes()), Hardware { cpus: cpus.parse().unwrap(), memory });
        assert!(state.depends_on_hardware(), "{state:?}");
        state
            .mismatch(&Settings::resolve(Vec::new(), flags).unwrap().managers, &hardware)
            .unwrap_or_default()
    }

    #[test]
    fn real_files_pass_and_every_damage_shows() {
        for (kind, text) in [(Kind::Cpu, CPU), (Kind::Memory, MEMORY), (Kind::Pods, PODS)] {
            assert!(
                !matches!(
                    kind.parse(format!("{text}\n").as_bytes()),
                    State::Damaged(_) | State::Corrupt(_)
                ),
                "{kind:?}"
            );
            assert!(matches!(
                kind.parse(text.replace("main", "mane").as_bytes()),
                State::Corrupt(_)
            ));
            assert!(matches!(kind.parse(&vec![0; text.len()]), State::Damaged(_)));
            (0..text.len()).for_each(|end| {
                assert!(matches!(kind.parse(&text.as_bytes()[..end]), State::Damaged(_)))
            });
        }
    }

    #[test]
    fn the_cpus_and_the_reservation_must_be_the_same() {
        let fixed = "--cpu-manager-policy=static --reserved-cpus=0";
        let strict = &format!("{fixed} --cpu-manager-policy-options=strict-cpu-reservation=true");
        let without_reserved = r#"{"policyName":"static","defaultCpuSet":"1-3"}"#;
        for (text, flags, cpus, expected) in [
            (CPU, fixed, "0-1", ""),
            (
                CPU,
                "",
                "0-1",
                "it was written under the policy \"static\", and cpuManagerPolicy is \"none\"",
            ),
            (CPU, fixed, "0-2,5", "it has the CPUs 0-1, and the node now has 0-2,5"),
            (CPU, fixed, "0", "it has the CPUs 0-1, and the node now has 0"),
            (
                CPU,
                "--cpu-manager-policy=static --reserved-cpus=1",
                "0-1",
                "it gives a container one of the reserved CPUs 1",
            ),
            (CPU, strict, "0-1", "it shares CPUs that strict-cpu-reservation keeps from pods"),
            (without_reserved, strict, "0-3", ""),
            (without_reserved, strict, "0-4", "it has the CPUs 1-3, and the node now has 0-4"),
        ] {
            assert_eq!(mismatch(Kind::Cpu, text, flags, cpus, &[]), expected);
        }
    }

    #[test]
    fn the_memory_and_its_reservation_must_be_the_same() {
        let mismatch = |reserved, memory: &[u64]| {
            let flags =
                format!("--memory-manager-policy=Static --reserved-memory=0:memory={reserved}");
            mismatch(Kind::Memory, MEMORY, &flags, "", memory)
        };
        assert_eq!(mismatch("200Mi", &[BYTES]), "");
        assert_eq!(mismatch("0.1953125Gi", &[BYTES]), "");
        assert!(
            mismatch("200Mi", &[BYTES - 4096]).ends_with("not the 3129430016 that are there now")
        );
        assert!(mismatch("200Mi", &[BYTES, BYTES]).contains("other NUMA nodes"));
        assert!(mismatch("1G", &[BYTES]).ends_with("not the 1000000000 of reservedMemory"));
    }
}
