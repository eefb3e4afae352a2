//! Reading what earlier builds stored in snapshots of format 1. No other code knows those fields.

use std::sync::Arc;

use serde::Deserialize;

use super::trial::Outcome;
use super::{Caller, Fact, Namespace, NamespaceName, Node};
use crate::model::kubelet::Complaint;
use crate::model::mounts::{Flags, Mount, MountTable};
use crate::model::path::BytePath;

/// The sentences in which 0.2.0 stored what a kubelet had refused. The first that fits counts. This
/// table and the next never change.
const REFUSED_PARTS: &[(&str, Complaint)] = &[
    ("a feature gate", Complaint::FeatureGate),
    ("a flag that it does not have", Complaint::UnknownFlag),
    ("the value of a flag", Complaint::FlagValue),
    ("a label of the node", Complaint::NodeLabel),
    ("its flags, because they name no runtime", Complaint::NoEndpoint),
    ("its flags", Complaint::Flags),
    ("its configuration file", Complaint::ConfigFile),
    ("its kubeconfig", Complaint::Kubeconfig),
    ("its certificate authority", Complaint::Authority),
    ("its TLS settings", Complaint::Tls),
    ("its authentication or authorization", Complaint::Authentication),
    ("its reservations", Complaint::Reservations),
    ("its eviction thresholds", Complaint::Eviction),
    ("the policy of a resource manager", Complaint::ManagerPolicy),
    ("its cloud provider", Complaint::CloudProvider),
    ("its credential providers", Complaint::CredentialProviders),
    ("its logging settings", Complaint::Logging),
    ("its allowed sysctls", Complaint::AllowedSysctls),
    ("its configuration", Complaint::Configuration),
];

/// It stored any other complaint as the ids of the checks that explain it.
const CHECKS: &[(&str, Complaint)] = &[
    ("nested-kubepods", Complaint::OrphanedPodCgroup),
    ("cgroup-leak", Complaint::MissingCgroupPaths),
    ("cgroup-root", Complaint::InvalidCgroupRoot),
    ("cgroup-controllers", Complaint::MissingController),
    ("cpuset", Complaint::MissingCpuset),
    ("cgroup-version", Complaint::CgroupVersion),
    ("cgroup-driver", Complaint::CgroupDriver),
    ("reserved-cgroups", Complaint::ReservedCgroup),
    ("mount-propagation", Complaint::Propagation),
    ("mount-stack", Complaint::FullMountTable),
    ("mount-table", Complaint::UnparsableMounts),
    ("dead-mounts", Complaint::DeadMount),
    ("checkpoints", Complaint::Checkpoint),
    ("runtime", Complaint::Runtime),
    ("swap", Complaint::Swap),
    ("sysctls", Complaint::Sysctl),
    ("inotify", Complaint::Inotify),
    ("kmsg", Complaint::Kmsg),
];

const HUNG: &str = "it does not answer";

/// The fields of a stored node that `Node` no longer has.
#[derive(Deserialize)]
pub struct FormerFields {
    live: Option<FormerLive>,
}

#[derive(Deserialize)]
struct FormerLive {
    role: Option<Role>,
    /// Stored in place of the other namespaces' tables: their own mounts on the host's stacks.
    foreign_mounts: Option<Result<Vec<ForeignMount>, String>>,
    /// Paths on which a collapse was interrupted, and may have left the top layer a slave.
    #[serde(default)]
    unfinished_stacks: Vec<BytePath>,
    #[serde(default)]
    trial: Fact<FormerComplaint>,
    #[serde(default)]
    failure: Fact<Option<FormerComplaint>>,
}

#[derive(Deserialize)]
struct FormerComplaint {
    refused_part: Option<String>,
    checks: Option<Vec<String>>,
}

impl FormerComplaint {
    /// Returns None for a snapshot that has the complaints themselves.
    fn complaints(&self, refused_part: Option<&str>) -> Option<Vec<Complaint>> {
        let checks = self.checks.as_ref()?;
        let of_checks = CHECKS.iter().filter(|(id, _)| checks.iter().any(|check| check == id));
        let mut complaints: Vec<_> = of_checks.map(|row| row.1).collect();
        if let Some(part) =
            refused_part.or(self.refused_part.as_deref()).filter(|_| complaints.is_empty())
        {
            complaints
                .extend(REFUSED_PARTS.iter().find(|row| part.starts_with(row.0)).map(|row| row.1));
        }
        Some(complaints)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    Manual,
    PreStart,
    Periodic,
}

impl FormerFields {
    pub fn move_into(self, node: &mut Node) {
        let (Some(former), Some(live)) = (self.live, &mut node.live) else { return };
        match former.role {
            Some(Role::PreStart) => live.run.caller = Caller::Hook,
            Some(Role::Periodic) => live.run.caller = Caller::Timer,
            Some(Role::Manual) | None => {}
        }
        if let Some(foreign) = former.foreign_mounts {
            let as_namespaces =
                |mounts: Vec<_>| mounts.into_iter().map(ForeignMount::into_namespace).collect();
            live.namespaces = foreign.map(as_namespaces).into();
        }
        for path in former.unfinished_stacks {
            let top = node.table.mounts.iter().rfind(|mount| mount.point == path);
            live.unfinished.cut.extend(top.filter(|top| top.shared.is_none()).cloned());
            live.unfinished.stacks.push(path);
        }
        if let (Fact::Known(former), Fact::Known(trial)) = (former.trial, &mut live.trial) {
            let part =
                if let Outcome::Refused(part) = &trial.outcome { Some(&**part) } else { None };
            trial.complaints.extend(former.complaints(part).into_iter().flatten());
        }
        if let (Fact::Known(Some(former)), Fact::Known(Some(failure))) =
            (former.failure, &mut live.failure)
        {
            failure.complaints.extend(former.complaints(None).into_iter().flatten());
        }
        for mount in live.dead_mounts.known_mut().into_iter().flatten() {
            mount.is_hung |= mount.symptom == HUNG;
        }
        // Without the kubelet's flags, the first build did not look for real-time processes.
        if live.launch.is_none() && node.settings.known().is_none() {
            live.cgroups.realtime_processes = Fact::NotRead;
        }
    }
}

#[derive(Deserialize)]
struct ForeignMount {
    pid: u32,
    point: BytePath,
    on_device: (u32, u32),
    on_directory: BytePath,
    parent_shared: Option<u32>,
    parent_master: Option<u32>,
}

impl ForeignMount {
    /// A table of two lines: its parent, and on that a filesystem like no other.
    fn into_namespace(self) -> Namespace {
        let parent = Mount {
            id: 1,
            parent_id: 0,
            device: self.on_device,
            root: self.on_directory,
            point: self.point,
            filesystem: Arc::default(),
            flags: Flags::default(),
            shared: self.parent_shared,
            master: self.parent_master,
            propagate_from: None,
            deleted: false,
            fields: 6,
        };
        let own = Mount {
            id: 2,
            parent_id: 1,
            device: (0, 0),
            shared: None,
            master: None,
            ..parent.clone()
        };
        Namespace {
            name: NamespaceName { inode: None, pid: Some(self.pid) },
            table: MountTable { mounts: vec![parent, own], ..MountTable::default() },
            pod: None,
        }
    }
}
