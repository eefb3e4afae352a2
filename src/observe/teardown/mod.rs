//! Finds the pods that the kubelet has been tearing down for minutes, from its directory.
//!
//! The node cannot see that a pod is Terminating. But a pod that has run since the boot, has no
//! process, and has lost some of its volumes or its logs, is being torn down. No mount is entered.

mod block;
mod csi;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use self::csi::Registry;
use super::kubelet::Kubelet;
use super::need::Reading;
use super::{cgroupfs, holders, kubelets, pods, processes};
use crate::facts::teardown::{LeftCgroup, LeftVolume, StuckPod, Teardowns};
use crate::model::cgroups::names::PodTree;
use crate::model::cgroups::owner::Owner;
use crate::model::cgroups::{Hierarchies, Hierarchy};
use crate::model::kubelet::pods::{PodVolume, ready_marker};
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, components};
use crate::os::clock::now;
use crate::os::deadline::Deadline;
use crate::os::files::{self, if_exists};
use crate::os::reach;

/// The kubelet's retries come up to 2 minutes and 2 seconds apart.
const PATIENCE: Duration = Duration::from_secs(180);
const CSI: &[u8] = b"kubernetes.io~csi";
const PROJECTED: &[u8] = b"kubernetes.io~projected";

impl Reading<'_> {
    pub fn teardowns(&mut self, root_dir: &BytePath, pods: Option<&PodTree>) {
        let search = Search {
            tree: self.tree,
            hierarchies: self.hierarchies,
            root_dir,
            logs: pods::logs_directory(self.settings),
            pods,
            deadline: self.deadline,
        };
        self.live.teardowns = search.run(&self.observer.kubelet).into();
    }
}

struct Search<'a> {
    tree: &'a Tree<'a>,
    hierarchies: &'a Hierarchies<'a>,
    root_dir: &'a BytePath,
    /// The directory with each pod's logs.
    logs: BytePath,
    pods: Option<&'a PodTree>,
    deadline: Deadline,
}

/// What the kubelet keeps of one pod.
struct PodDirectory {
    path: BytePath,
    plugins: Vec<Plugin>,
}

/// A volume plugin that a pod has used.
struct Plugin {
    directory: BytePath,
    volumes: Vec<BytePath>,
    /// Its volumes are raw block devices.
    is_for_blocks: bool,
}

impl Search<'_> {
    fn run(&self, kubelet: &Kubelet) -> io::Result<Teardowns> {
        let uids: BTreeSet<_> =
            names_in(&self.root_dir.join("pods"))?.iter().map(BytePath::to_string).collect();
        let cgroups = self.pod_cgroups()?;
        let passed_over = self.pods_to_pass_over();
        let mut found = Teardowns::default();
        let suspects: Vec<_> = uids.difference(&passed_over).collect();
        let logs = if suspects.is_empty() { BTreeMap::new() } else { pods::names(&self.logs)? };
        let registry = Registry::new(self.root_dir, self.deadline);
        for uid in suspects {
            let directory = PodDirectory::read(self.root_dir.join("pods").join(uid))?;
            let (cgroup, has_logs) = (cgroups.get(uid), logs.contains_key(uid));
            let is_gone = self.pods.is_some()
                && cgroup.is_none()
                && !has_logs
                && !self.has_mounts(&directory.path);
            // The link to a block device does not keep the kubelet from removing the directory.
            let has_filesystems =
                directory.plugins_for(false).any(|plugin| !plugin.volumes.is_empty());
            if is_gone && has_filesystems && is_old(directory.last_change()) {
                found.orphaned_directories.push(directory.path);
            } else if !is_gone {
                found.stuck.extend(self.if_stuck(uid, &directory, cgroup, has_logs, &registry)?);
            }
        }
        let orphans = cgroups
            .iter()
            .filter(|(uid, _)| !uids.contains(*uid))
            .filter_map(|(_, cgroup)| self.directory_of(cgroup));
        found.orphaned_cgroups = orphans
            .filter(|directory| cgroupfs::is_populated(directory.as_path()).is_ok_and(|is| !is))
            .collect();
        let has_any = !(found.stuck.is_empty()
            && found.orphaned_directories.is_empty()
            && found.orphaned_cgroups.is_empty());
        // A kubelet that is stopped, or has only just started, has had no chance to tear them down.
        Ok(if has_any && self.has_run_for_long(kubelet)? { found } else { Teardowns::default() })
    }

    /// The kubelet makes a new socket in pod-resources at each start, also where a launcher embeds it.
    fn has_run_for_long(&self, kubelet: &Kubelet) -> io::Result<bool> {
        let started = modified(&self.root_dir.join("pod-resources"));
        Ok(started.is_none_or(is_old) && kubelets::running(kubelet)?.is_some())
    }

    /// The pods that still have their token, which goes as soon as a teardown begins. Also those with
    /// a mount among the kubelet's own files, where the search might hang.
    fn pods_to_pass_over(&self) -> BTreeSet<String> {
        let pods = self.root_dir.join("pods");
        let mut has_its_token = BTreeSet::new();
        let mut might_hang = BTreeSet::new();
        for mount in self.tree.tops().map(|top| &self.tree[top]) {
            let names: Vec<_> = mount.point.below(&pods).into_iter().flat_map(components).collect();
            match names[..] {
                [uid, b"volumes", PROJECTED, name]
                    if PodVolume::of(&mount.point).is_some_and(PodVolume::is_token) =>
                {
                    has_its_token.insert((BytePath::new(uid), BytePath::new(name)));
                }
                [uid, b"volumes", CSI, _] => might_hang.extend([BytePath::new(uid)]),
                [_, b"volumes" | b"volume-subpaths" | b"volumeDevices", _, _, ..] | [] => {}
                [uid, ..] => might_hang.extend([BytePath::new(uid)]),
            }
        }
        let is_intact = |(uid, token): &&(BytePath, BytePath)| {
            might_hang.contains(uid)
                || ready_marker(PROJECTED, token)
                    .is_some_and(|marker| pods.join(&**uid).join(&*marker).as_path().exists())
        };
        has_its_token
            .iter()
            .filter(is_intact)
            .map(|(uid, _)| uid)
            .chain(&might_hang)
            .map(BytePath::to_string)
            .collect()
    }

    fn if_stuck(
        &self,
        uid: &str,
        directory: &PodDirectory,
        cgroup: Option<&BytePath>,
        has_logs: bool,
        registry: &Registry,
    ) -> io::Result<Option<StuckPod>> {
        let cgroup_directory = cgroup.and_then(|cgroup| self.directory_of(cgroup));
        let runs = || {
            cgroup_directory
                .as_ref()
                .is_some_and(|cgroup| cgroupfs::is_populated(cgroup.as_path()).unwrap_or(true))
        };
        let (began, is_undated) = match directory.teardown_began() {
            None if !has_logs => self.loss_of_logs(directory, cgroup_directory.as_ref()),
            began => (began, false),
        };
        let is_suspect = match directory.has_volumes() {
            true => began.is_some_and(is_old) && !runs(),
            // Without a sign in its directory, a pod with processes may simply have no volumes.
            false => {
                cgroup.is_some()
                    && began.is_some_and(is_old)
                    && (!directory.plugins.is_empty() || !runs())
            }
        };
        let Some(began) = began.filter(|_| is_suspect && directory.has_run_since_the_boot()) else {
            return Ok(None);
        };
        let mut volumes = Vec::new();
        for plugin in directory.plugins_for(false) {
            for name in &plugin.volumes {
                volumes.push(self.left_volume(&plugin.directory, name, registry)?);
            }
        }
        let has_lost_its_cgroup = self.pods.is_some() && cgroup.is_none();
        // Once its driver has answered, the kubelet does not wait for a block volume's mounts.
        if !has_lost_its_cgroup {
            let plugins = directory.plugins_for(true);
            volumes.extend(block::left_volumes(self.tree, self.root_dir, uid, plugins, registry));
        }
        Ok(Some(StuckPod {
            uid: uid.into(),
            directory: directory.path.clone(),
            seconds: i64::from(now()).abs_diff(began),
            is_undated,
            has_lost_its_cgroup,
            host_name: directory.host_name(),
            containers: names_in(&directory.path.join("containers"))?,
            cgroup: cgroup
                .filter(|_| volumes.is_empty())
                .and_then(|cgroup| self.left_cgroup(cgroup)),
            volumes,
        }))
    }

    /// Dates a teardown whose only sign is that the pod's logs are gone. Also returns whether the
    /// teardown may have begun later than that.
    fn loss_of_logs(
        &self,
        directory: &PodDirectory,
        cgroup: Option<&BytePath>,
    ) -> (Option<i64>, bool) {
        let Ok(logs_changed) = reach::metadata(self.logs.as_path()).map(|stat| stat.mtime()) else {
            return (None, false);
        };
        // Any pod's start or end renews that time, so a recent one says nothing.
        let Some(cgroup) = cgroup.filter(|_| !is_old(logs_changed)) else {
            return (Some(logs_changed), false);
        };
        // Removing a container's cgroup updates the time of its parent, but only if that has an
        // extended attribute. systemd gives one to each slice on cgroup v2.
        let is_dated =
            cgroup.ends_with(b".slice") && cgroup.join("cgroup.events").as_path().exists();
        let containers = directory.container_starts().into_iter();
        let changes = containers
            .chain([directory.last_change()])
            .chain(modified(cgroup).filter(|_| is_dated));
        (changes.max(), !is_dated)
    }

    fn left_volume(
        &self,
        plugin: &BytePath,
        name: &BytePath,
        registry: &Registry,
    ) -> io::Result<LeftVolume> {
        let (directory, is_csi) = (plugin.join(&**name), plugin.name() == CSI);
        let point = if is_csi { directory.join("mount") } else { directory.clone() };
        let is_the_kubelets_own = ready_marker(plugin.name(), name).is_some();
        Ok(LeftVolume {
            has_files: !is_the_kubelets_own
                && !self.has_mounts(&point)
                && !names_in(&point)?.is_empty(),
            driver: is_csi.then(|| registry.driver_of(directory.as_path())),
            block_name: None,
            point,
        })
    }

    fn left_cgroup(&self, cgroup: &BytePath) -> Option<LeftCgroup> {
        let directory = self.directory_of(cgroup)?;
        let children = cgroupfs::subdirectories(directory.as_path()).ok()?;
        let all = [directory.clone()].into_iter().chain(children.iter().map(BytePath::from_path));
        let mut switches =
            all.flat_map(|cgroup| [cgroup.join("cgroup.freeze"), cgroup.join("freezer.state")]);
        let is_frozen = |file: &BytePath| {
            fs::read(file.as_path())
                .is_ok_and(|state| matches!(&state[..], b"1\n" | b"FROZEN\n" | b"FREEZING\n"))
        };
        Some(LeftCgroup {
            freezer: switches.find(is_frozen),
            process: cgroupfs::first_process(directory.as_path()).and_then(holders::describe),
            has_children: !children.is_empty(),
            directory,
        })
    }

    fn has_mounts(&self, directory: &BytePath) -> bool {
        self.tree.tops().any(|top| self.tree[top].point.is_within(directory))
    }

    /// On v1 a frozen cgroup shows only in the freezer's hierarchy.
    fn hierarchy(&self) -> Option<&Hierarchy<'_>> {
        self.hierarchies.with("freezer").or_else(|| self.hierarchies.of_the_kubelet().next())
    }

    /// Returns None where another mount covers the cgroup.
    fn directory_of(&self, cgroup: &BytePath) -> Option<BytePath> {
        let directory = self.hierarchy()?.directory(cgroup);
        self.hierarchy()?.cgroup_at(self.tree, &directory).map(|_| directory)
    }

    /// The cgroup of each pod, by its UID.
    fn pod_cgroups(&self) -> io::Result<BTreeMap<String, BytePath>> {
        let mut cgroups = BTreeMap::new();
        for parent in self.pods.iter().flat_map(|pods| &pods.pod_parents) {
            let Some(directory) = self.directory_of(parent) else { continue };
            let children = names_in(&directory)?.into_iter().map(|name| parent.join(&*name));
            cgroups.extend(
                children.filter_map(|cgroup| Some((Owner::of_cgroup(&cgroup)?.pod_uid()?, cgroup))),
            );
        }
        Ok(cgroups)
    }
}

impl PodDirectory {
    fn read(path: BytePath) -> io::Result<Self> {
        let mut plugins = Vec::new();
        for (parent, is_for_blocks) in
            [(path.join("volumes"), false), (path.join("volumeDevices"), true)]
        {
            for directory in names_in(&parent)?.into_iter().map(|name| parent.join(&*name)) {
                plugins.push(Plugin { volumes: names_in(&directory)?, directory, is_for_blocks });
            }
        }
        Ok(Self { path, plugins })
    }

    fn plugins_for(&self, blocks: bool) -> impl Iterator<Item = &Plugin> {
        self.plugins.iter().filter(move |plugin| plugin.is_for_blocks == blocks)
    }

    fn has_volumes(&self) -> bool {
        self.plugins.iter().any(|plugin| !plugin.volumes.is_empty())
    }

    /// When a plugin last lost its only volume, or a volume lost its `ready` file.
    fn teardown_began(&self) -> Option<i64> {
        let sign = |Plugin { directory, volumes, .. }: &Plugin| {
            let mut markers = volumes
                .iter()
                .filter_map(|name| Some(self.path.join(&*ready_marker(directory.name(), name)?)));
            match markers.any(|marker| !marker.as_path().exists()) {
                true => modified(&self.path.join("plugins/kubernetes.io~empty-dir")),
                false => modified(directory).filter(|_| volumes.is_empty()),
            }
        };
        self.plugins.iter().filter_map(sign).max()
    }

    fn last_change(&self) -> i64 {
        let directories = self.plugins.iter().map(|plugin| &plugin.directory).chain([&self.path]);
        directories.filter_map(modified).max().unwrap_or(0)
    }

    /// When each container last started: the kubelet then adds a file to its directory.
    fn container_starts(&self) -> Vec<i64> {
        let containers = self.path.join("containers");
        let names = names_in(&containers).unwrap_or_default();
        names.iter().filter_map(|name| modified(&containers.join(&**name))).collect()
    }

    fn has_run_since_the_boot(&self) -> bool {
        let boot = i64::from(now()) - processes::uptime().as_secs() as i64;
        self.container_starts().into_iter().any(|time| time >= boot)
    }

    /// A pod in the host's network has the node's own hosts file.
    fn host_name(&self) -> Option<BytePath> {
        let text = files::read_small(self.path.join("etc-hosts").as_path()).ok()?;
        let text =
            str::from_utf8(&text).ok()?.strip_prefix("# Kubernetes-managed hosts file.\n")?;
        text.split("\n\n").next()?.split_whitespace().last().map(BytePath::new)
    }
}

fn is_old(time: i64) -> bool {
    i64::from(now()) - time >= PATIENCE.as_secs() as i64
}

fn modified(path: &BytePath) -> Option<i64> {
    fs::symlink_metadata(path.as_path()).ok().map(|stat| stat.mtime())
}

/// A directory that is missing is empty.
fn names_in(directory: &BytePath) -> io::Result<Vec<BytePath>> {
    let entries = if_exists(fs::read_dir(directory.as_path()))?.into_iter().flatten();
    entries.map(|entry| Ok(BytePath::from_path(entry?.file_name()))).collect()
}
