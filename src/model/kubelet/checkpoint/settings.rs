//! The settings with which the kubelet compares its checkpoints.

use serde::{Deserialize, Serialize};

use crate::model::kubelet::config::Keys;
use crate::model::kubelet::flags;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Managers {
    pub cpu_policy: String,
    pub has_strict_cpu_reservation: bool,
    pub memory_policy: String,
    /// The gates MemoryManager, InPlacePodVerticalScaling and DynamicResourceAllocation.
    pub memory_gate: Option<bool>,
    pub resize_gate: Option<bool>,
    pub claims_gate: Option<bool>,
}

impl Managers {
    pub(in crate::model::kubelet) fn of(keys: &Keys) -> Self {
        let or = |value: &Option<String>, default: &str| {
            value.clone().filter(|text| !text.is_empty()).unwrap_or(default.into())
        };
        let gate = |name: &str| *keys.feature_gates.as_ref()?.get(name)?;
        let strict = keys.cpu_manager_policy_options["strict-cpu-reservation"].as_str();
        Self {
            cpu_policy: or(&keys.cpu_manager_policy, "none"),
            has_strict_cpu_reservation: strict.and_then(flags::boolean).unwrap_or(false),
            memory_policy: or(&keys.memory_manager_policy, "None"),
            memory_gate: gate("MemoryManager"),
            resize_gate: gate("InPlacePodVerticalScaling"),
            claims_gate: gate("DynamicResourceAllocation"),
        }
    }
}
