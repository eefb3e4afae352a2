//! Meeting the checks' needs. Each method of `Reading` stands in the file that reads its fact.

use std::collections::BTreeSet;
use std::time::Duration;

use super::namespaces::OpenNamespaces;
use super::{Observation, Observer};
use crate::clients::systemd::reply_deadline_after_read;
use crate::facts::{Fact, Live, Need};
use crate::model::cgroups::Hierarchies;
use crate::model::kubelet::Settings;
use crate::model::mounts::{MountTable, Tree};
use crate::os::deadline::Deadline;
use crate::os::progress;

/// What a reader works from. It stores its fact in `live`.
pub(super) struct Reading<'a> {
    pub live: &'a mut Live,
    pub observer: &'a Observer,
    pub settings: &'a Fact<Settings>,
    pub table: &'a MountTable,
    /// The guard's own mount namespace alone.
    pub tree: &'a Tree<'a>,
    pub hierarchies: &'a Hierarchies<'a>,
    pub open_namespaces: Option<&'a mut OpenNamespaces>,
    pub deadline: Deadline,
    table_read_time: Duration,
}

impl Reading<'_> {
    pub fn deadline_for_systemd(&self) -> Deadline {
        reply_deadline_after_read(self.deadline, self.table_read_time)
    }

    fn meet(&mut self, need: &Need) {
        match need {
            Need::Inotify { tries_a_watch } => self.inotify(*tries_a_watch),
            Need::Swap => self.swap(),
            Need::Sysctls => self.sysctls(),
            Need::Kmsg => self.kmsg(),
            Need::UserNamespace => self.user_namespace(),
            Need::Hardware => self.hardware(),
            Need::Checkpoints(root_dir) => self.checkpoints(root_dir),
            Need::Obstacles => self.obstacles(),
            Need::Credentials => self.credentials(),
            Need::UnitStart => self.unit_start(),
            Need::AfterReload => self.after_reload(),
            Need::Failure => self.failure(),
            Need::Presence => self.presence(),
            Need::OldCri => self.old_cri(),
            Need::Scopes => self.scopes(),
            Need::MountedCgroups => self.mounted_cgroups(),
            Need::Cgroup(cgroup) => self.cgroup(cgroup),
            Need::Strays(pods) => self.strays(pods),
            Need::PodsInSlices(root) => self.pods_in_slices(root),
            Need::RootsWithSlices => self.roots_with_slices(),
            Need::OtherPodRoots(own) => self.other_pod_roots(own),
            Need::PodSlice(unit) => self.pod_slice(unit),
            Need::PodProcesses => self.pod_processes(),
            Need::RealtimeProcesses => self.realtime_processes(),
            Need::DeadMounts(root_dir) => self.dead_mounts(root_dir),
            Need::Teardowns(root_dir, pods) => self.teardowns(root_dir, pods.as_ref()),
            Need::Holders(mounts) => self.holders(mounts),
            Need::NextBoot => self.next_boot(),
            Need::Namespaces => self.namespaces(),
            Need::Pods => self.pods(),
            Need::UsersStacks => self.users_stacks(),
            Need::RunningKubelet => self.live.running_kubelet = self.observer.running_kubelet(),
        }
    }
}

impl Observer {
    /// Adds the facts of `needs` that `observation` lacks. Returns whether it lacked any.
    pub fn read(&self, observation: &mut Observation, mut needs: BTreeSet<Need>) -> bool {
        let Observation { node, read, open, read_time, .. } = observation;
        needs.retain(|need| read.insert(need.clone()));
        let Some(live) = node.live.as_mut().filter(|_| !needs.is_empty()) else { return false };
        let tree = &Tree::new(&node.table.mounts);
        let memberships = live.memberships.known().cloned();
        let hierarchies = &Hierarchies::new(tree, memberships.as_ref());
        let mut reading = Reading {
            live,
            observer: self,
            settings: &node.settings,
            table: &node.table,
            tree,
            hierarchies,
            open_namespaces: open.as_mut(),
            deadline: self.deadline,
            table_read_time: *read_time,
        };
        for need in &needs {
            log::debug!("reading {need:?}");
            progress::set("reading the node", 0);
            reading.meet(need);
        }
        true
    }
}
