//! Which reader meets each `Need`, and where its answer goes.

use std::collections::BTreeSet;

use super::{
    Observation, Observer, cgroups, checkpoints, failure, holders, host, inotify, kernel,
    obstacles, pods, processes, runtime, scopes, teardown, users, volumes,
};
use crate::clients::systemd::{manager, reply_deadline_after_read};
use crate::facts::{Fact, Mode, Need, Systemd};
use crate::model::cgroups::Hierarchies;
use crate::model::mounts::Tree;
use crate::os::deadline::Deadline;
use crate::os::progress;

impl Observer {
    /// Adds the facts of `needs` that `observation` lacks. Returns whether it lacked any.
    pub fn read(&self, observation: &mut Observation, mut needs: BTreeSet<Need>) -> bool {
        let Observation { node, read, open, read_time, .. } = observation;
        needs.retain(|need| read.insert(need.clone()));
        let Some(live) = node.live.as_mut().filter(|_| !needs.is_empty()) else { return false };
        let tree = Tree::new(&node.table.mounts);
        let hierarchies = Hierarchies::new(&tree, live.memberships.known());
        let reply_by = || reply_deadline_after_read(self.deadline, *read_time);
        for need in needs {
            log::debug!("reading {need:?}");
            progress::set("reading cgroups", 0);
            let mut cgroups = cgroups::Reader::new(&tree, &hierarchies, &mut live.cgroups);
            match need {
                Need::PodsInSlices(root) => {
                    live.runtime.has_pods_in_slices = cgroups.has_pods_in_slices(&root).into()
                }
                Need::Cgroup(cgroup) => cgroups.read_with_ancestors(&cgroup),
                Need::MountedCgroups => cgroups.read_mounted(),
                Need::Strays(pods) => cgroups.read_strays(&pods),
                Need::OtherPodRoots(own) => {
                    live.cgroups.other_pod_roots = cgroups.other_pod_roots(&own).into()
                }
                Need::RootsWithSlices => {
                    live.cgroups.roots_with_slices = cgroups.roots_with_slices().into()
                }
                Need::PodSlice(unit) => {
                    live.cgroups.pod_slice_is_active = manager::is_active(&unit, reply_by()).into()
                }
                Need::RealtimeProcesses => {
                    live.cgroups.realtime_processes = processes::realtime().into();
                    live.cgroups.realtime_groups = kernel::has_realtime_groups();
                }
                Need::Scopes => {
                    live.systemd =
                        live.systemd.take().map(|_| self.scopes(&hierarchies, reply_by()))
                }
                Need::DeadMounts(directory) => {
                    live.dead_mounts =
                        volumes::dead_mounts(&tree, &directory, self.deadline).into();
                    live.has_probed_all_nfs = true;
                }
                Need::Inotify { tries_a_watch } => {
                    live.host.inotify = inotify::shortage(tries_a_watch).into()
                }
                Need::Swap => live.host.swap_areas = host::swap_areas().into(),
                Need::Sysctls => live.host.sysctls = host::sysctls().into(),
                Need::Kmsg => live.host.kmsg_error = Fact::Known(host::kmsg_error()),
                Need::UserNamespace => {
                    live.host.in_user_namespace = host::in_user_namespace().into()
                }
                Need::OldCri => {
                    live.runtime.serves_v1alpha2 =
                        runtime::serves_v1alpha2(&node.settings, self.deadline)
                }
                Need::Checkpoints(directory) => {
                    live.host.checkpoints =
                        Fact::Known(checkpoints::read(&directory, self.kubelet.command.as_ref()))
                }
                Need::Obstacles => {
                    if let Some(settings) = self.settings() {
                        live.host.obstacles = obstacles::find(&self.kubelet, settings).into()
                    }
                }
                Need::Teardowns(directory, pods) => {
                    let search = teardown::Search {
                        tree: &tree,
                        hierarchies: &hierarchies,
                        root_dir: &directory,
                        pods: pods.as_ref(),
                        deadline: self.deadline,
                    };
                    live.teardowns = search.run(&self.kubelet).into()
                }
                Need::Holders(mounts) => live.holders = holders::of(&mounts),
                Need::Failure => {
                    let of_unit = |unit| {
                        failure::of_unit(unit, self.kubelet.candidate.known(), self.deadline)
                    };
                    live.failure =
                        Fact::Known(live.unit.known().and_then(Option::as_ref).and_then(of_unit))
                }
                Need::Hardware => live.host.hardware = checkpoints::hardware().into(),
                Need::PodProcesses => {
                    live.host.has_pod_processes = cgroups.has_pod_processes().into();
                    // The number only names an obstacle, so an error is no matter.
                    live.host.pod_process = processes::first_in_a_pod().unwrap_or_default();
                }
                Need::Pods => {
                    live.pod_names = pods::names();
                    live.containers = pods::containers(&node.settings, self.deadline).into();
                    for namespace in live.namespaces.known_mut().into_iter().flatten() {
                        namespace.pod = namespace.name.pid.and_then(pods::uid_of_process);
                    }
                }
                Need::UsersStacks => {
                    live.users_stacks =
                        users::stacks(&live.unfinished.collapsed, self.deadline).into()
                }
                Need::RunningKubelet => live.running_kubelet = self.running_kubelet(),
                Need::Namespaces => {
                    live.namespaces = match (&mut *open, &node.table.incomplete) {
                        (_, Some(why)) => Fact::Failed(why.clone()),
                        (Some(open), None) => {
                            open.read_new(&[&node.table], self.deadline.for_work()).into()
                        }
                        (None, None) => Fact::Failed("the root directory cannot be opened".into()),
                    };
                }
            }
        }
        true
    }

    fn scopes(&self, hierarchies: &Hierarchies, deadline: Deadline) -> Systemd {
        progress::set("listing scopes", 0);
        let release = self.kubelet.loaded.as_ref().and_then(|unit| unit.release);
        let release = release.or_else(|| scopes::release_if_old(deadline));
        let scopes = match scopes::may_be_any(release) {
            true => scopes::list_settled(hierarchies, deadline),
            false => Ok(Vec::new()),
        };
        Systemd {
            release,
            link_is_in_effect: self.hook().mode == Mode::Repair && self.kubelet.gets_link(self.run),
            scopes_trouble: scopes.as_ref().err().map(|error| format!("{error:#}")),
            scopes: scopes.unwrap_or_default(),
        }
    }
}
