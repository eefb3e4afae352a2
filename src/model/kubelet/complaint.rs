//! What a line of a log complains of. `phrases.rs` has the words for each.

use serde::{Deserialize, Serialize};

use super::checkpoint::Kind;

/// Snapshots store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Complaint {
    FeatureGate,
    UnknownFlag,
    FlagValue,
    NodeLabel,
    NoEndpoint,
    Flags,
    ConfigFile,
    Kubeconfig,
    Authority,
    Tls,
    Authentication,
    Reservations,
    Eviction,
    ManagerPolicy,
    CloudProvider,
    CredentialProviders,
    Logging,
    AllowedSysctls,
    Configuration,
    UserIds,
    RuntimeConfig,

    PortInUse,
    ForeignAddress,
    ResolvConf,
    /// A checkpoint that the line does not name.
    Checkpoint,
    CheckpointOf(Kind),
    Swap,
    Sysctl,
    Inotify,
    Kmsg,
    Runtime,
    Docker,

    OrphanedPodCgroup,
    NoPodRoot,
    MissingCgroupPaths,
    InvalidCgroupRoot,
    MissingController,
    MissingCpuset,
    CgroupVersion,
    CgroupDriver,
    ReservedCgroup,
    /// The kubelet has accepted all of its settings, and cannot make its cgroups.
    PodCgroups,

    Propagation,
    FullMountTable,
    UnparsableMounts,
    DeadMount,
    Teardown,
    ScopeExists,

    /// systemd or a launcher says that the start failed, and not why.
    StartFailed,
    NoVerdict,
    /// The system has refused something, or could not be reached.
    SystemError,
    /// A healthy kubelet logs this too.
    Harmless,
}

impl Complaint {
    /// The part of its settings that the kubelet refuses, in words that quote nothing.
    pub fn refused_part(self) -> Option<&'static str> {
        Some(match self {
            Self::FeatureGate => "a feature gate",
            Self::UnknownFlag => "a flag that it does not have",
            Self::FlagValue => "the value of a flag",
            Self::NodeLabel => "a label of the node",
            Self::NoEndpoint => "its flags, because they name no runtime",
            Self::Flags => "its flags",
            Self::ConfigFile => "its configuration file",
            Self::Kubeconfig => "its kubeconfig",
            Self::Authority => "its certificate authority",
            Self::Tls => "its TLS settings",
            Self::Authentication => "its authentication or authorization",
            Self::Reservations => "its reservations",
            Self::Eviction => "its eviction thresholds",
            Self::ManagerPolicy => "the policy of a resource manager",
            Self::CloudProvider => "its cloud provider",
            Self::CredentialProviders => "its credential providers",
            Self::Logging => "its logging settings",
            Self::AllowedSysctls => "its allowed sysctls",
            Self::Configuration => "its configuration",
            Self::UserIds => "the ids for pods' user namespaces",
            Self::RuntimeConfig => "a runtime without the CRI call RuntimeConfig",
            _ => return None,
        })
    }

    pub fn is_of_the_settings(self) -> bool {
        self.refused_part().is_some()
    }
}
