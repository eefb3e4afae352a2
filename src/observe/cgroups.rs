//! Reading the cgroups that the checks ask about.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::cgroupfs::{activity, is_populated, presence, subdirectories, usage};
use super::need::Reading;
use super::processes;
use crate::clients::systemd::manager;
use crate::facts::{Cgroup, Cgroups, Fact};
use crate::model::cgroups::names::{CgroupName, Driver, PodTree};
use crate::model::cgroups::owner::Owner;
use crate::model::cgroups::{Hierarchies, Hierarchy, UNIFIED, orphans};
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, contains};
use crate::os::files::is_gone;
use crate::os::trust;

impl Reading<'_> {
    pub fn cgroup(&mut self, cgroup: &BytePath) {
        Reader::new(self).read_with_ancestors(cgroup);
    }

    pub fn mounted_cgroups(&mut self) {
        Reader::new(self).read_mounted();
    }

    pub fn strays(&mut self, pods: &PodTree) {
        Reader::new(self).read_strays(pods);
    }

    pub fn pods_in_slices(&mut self, root: &str) {
        self.live.runtime.has_pods_in_slices = Reader::new(self).has_pods_in_slices(root).into();
    }

    pub fn roots_with_slices(&mut self) {
        self.live.cgroups.roots_with_slices = Reader::new(self).roots_with_slices().into();
    }

    pub fn other_pod_roots(&mut self, own: &BytePath) {
        self.live.cgroups.other_pod_roots = Reader::new(self).other_pod_roots(own).into();
    }

    pub fn pod_slice(&mut self, unit: &str) {
        self.live.cgroups.pod_slice_is_active =
            manager::is_active(unit, self.deadline_for_systemd()).into();
    }

    pub fn pod_processes(&mut self) {
        self.live.host.has_pod_processes = Reader::new(self).has_pod_processes().into();
        // The number is only shown in a finding, so an error is ignored.
        self.live.host.pod_process = processes::first_in_a_pod().unwrap_or_default();
    }
}

/// Unless it says otherwise, a cgroup is named from its hierarchy's canonical mount.
struct Reader<'a> {
    tree: &'a Tree<'a>,
    hierarchies: &'a Hierarchies<'a>,
    cgroups: &'a mut Cgroups,
}

type Probe = fn(&Path) -> io::Result<Cgroup>;

impl<'a> Reader<'a> {
    fn new(reading: &'a mut Reading) -> Self {
        Self {
            tree: reading.tree,
            hierarchies: reading.hierarchies,
            cgroups: &mut reading.live.cgroups,
        }
    }

    fn read_with_ancestors(&mut self, cgroup: &BytePath) {
        for hierarchy in self.hierarchies.of_the_kubelet() {
            for step in cgroup.descent().map(BytePath::new) {
                self.record(
                    hierarchy,
                    &from_the_top(hierarchy, &step),
                    &hierarchy.directory(&step),
                    presence,
                );
            }
        }
    }

    fn read_mounted(&mut self) {
        let tree = self.tree;
        for hierarchy in &self.hierarchies.all {
            for mount in hierarchy
                .mounts
                .iter()
                .map(|&mount| &tree[mount])
                .filter(|mount| mount.root != hierarchy.mount.root)
            {
                let through_canonical = mount
                    .root
                    .below(&hierarchy.mount.root)
                    .map(|rest| hierarchy.mount.point.join(rest));
                let probe = if hierarchy.owner(mount).is_some() { activity } else { usage };
                for directory in through_canonical.iter().chain([&mount.point]) {
                    self.record(hierarchy, &mount.root, directory, probe);
                }
            }
        }
    }

    fn read_strays(&mut self, pods: &PodTree) {
        // Another pod root may have been listed already.
        let mut listed = match &self.cgroups.strays_listed {
            Fact::Failed(why) => Err(anyhow!("{why}")),
            _ => Ok(()),
        };
        for hierarchy in self.hierarchies.of_the_kubelet() {
            for parent in &pods.pod_parents {
                match self.children(hierarchy, parent) {
                    Ok(children) => {
                        let strays = children.iter().filter(|path| orphans::is_fatal(path, pods));
                        strays.for_each(|stray| self.record_stray(hierarchy, stray));
                    }
                    Err(error) => listed = Err(error),
                }
            }
        }
        self.cgroups.strays_listed = listed.into();
    }

    /// Whether the last kubelet had the systemd driver, although this one is configured otherwise.
    fn has_pods_in_slices(&self, cgroup_root: &str) -> Result<bool> {
        let has_pods = |driver| {
            PodTree::new(cgroup_root, driver).map_or(Ok(false), |pods| self.has_running_pods(&pods))
        };
        Ok(has_pods(Driver::Systemd)? && !has_pods(Driver::Cgroupfs)?)
    }

    /// Searches the node's own cgroups, not those of containers, where nested nodes have their pods.
    fn other_pod_roots(&self, own: &BytePath) -> Result<Vec<BytePath>> {
        let mut found = Vec::new();
        // Every runtime puts its containers in these.
        let searched = |hierarchy: &&Hierarchy| {
            hierarchy
                .subsystems
                .iter()
                .any(|name| [UNIFIED, "memory", "pids", "systemd"].contains(name))
        };
        for hierarchy in self.hierarchies.validated().filter(searched) {
            let mut waiting = vec![BytePath::root()];
            while let Some(name) = waiting.pop() {
                let is_pod_root = matches!(name.name(), b"kubepods" | b"k8s.io")
                    || name.ends_with(b"kubepods.slice");
                let is_delegated = Owner::of_cgroup(&name).is_some()
                    || trust::is_users_cgroup(&name) && !own.is_within(&name);
                if name == *own || found.contains(&name) || is_delegated {
                    continue;
                } else if !is_pod_root
                    || own.is_within(&name) && !self.holds_pods(hierarchy, &name)?
                {
                    waiting.extend(self.children(hierarchy, &name)?);
                } else if self.inspect(hierarchy, &name, is_populated)? {
                    found.push(name);
                }
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    fn roots_with_slices(&self) -> Result<Vec<String>> {
        let mut pod_roots = BTreeSet::from([BytePath::new("/kubepods.slice")]);
        pod_roots.extend(self.pod_roots()?);
        let mut roots = Vec::new();
        for pod_root in pod_roots.iter().filter(|path| path.ends_with(b"kubepods.slice")) {
            let root = CgroupName::parse(
                &BytePath::new(pod_root.directory()).to_string(),
                Driver::Systemd,
            );
            let root = root.path(Driver::Cgroupfs).unwrap_or_else(BytePath::root).to_string();
            let pods =
                PodTree::new(&root, Driver::Systemd).filter(|pods| pods.pod_root == *pod_root);
            if pods.map_or(Ok(false), |pods| self.has_running_pods(&pods))? {
                roots.push(root);
            }
        }
        Ok(roots)
    }

    /// Every pod root that has processes.
    fn pod_roots(&self) -> Result<Vec<BytePath>> {
        self.other_pod_roots(&BytePath::new("/none"))
    }

    /// Cgroups count the processes of other PID namespaces too, and /proc shows those under any root.
    fn has_pod_processes(&self) -> Result<bool> {
        Ok(!self.pod_roots()?.is_empty() || processes::first_in_a_pod()?.is_some())
    }

    /// One running pod is an answer, whatever else cannot be read.
    fn has_running_pods(&self, pods: &PodTree) -> Result<bool> {
        let mut answer = Ok(false);
        for hierarchy in self.hierarchies.of_the_kubelet() {
            for parent in &pods.pod_parents {
                let children = self.children(hierarchy, parent).unwrap_or_else(|why| {
                    answer = Err(why);
                    Vec::new()
                });
                for pod in children.iter().filter(|path| Owner::of_cgroup(path).is_some()) {
                    match self.inspect(hierarchy, pod, is_populated) {
                        Ok(true) => return Ok(true),
                        Ok(false) => {}
                        Err(why) => answer = Err(why),
                    }
                }
            }
        }
        answer
    }

    /// A cgroupRoot may itself be called `kubepods`.
    fn holds_pods(&self, hierarchy: &Hierarchy, name: &BytePath) -> Result<bool> {
        let is_of_pods = |path: &BytePath| {
            Owner::of_cgroup(path).is_some() || contains(path.name(), "burstable")
        };
        Ok(self.children(hierarchy, name)?.iter().any(is_of_pods))
    }

    fn children(&self, hierarchy: &Hierarchy, name: &BytePath) -> Result<Vec<BytePath>> {
        let children = self.inspect(hierarchy, name, subdirectories)?;
        Ok(children.iter().map(|child| name.join(BytePath::from_path(child).name())).collect())
    }

    /// Another filesystem on the way might hang, so it is not entered.
    fn inspect<T>(
        &self,
        hierarchy: &Hierarchy,
        name: &BytePath,
        read: fn(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let directory = hierarchy.directory(name);
        match hierarchy.cgroup_at(self.tree, &directory) {
            Some(_) => {
                read(directory.as_path()).with_context(|| format!("cannot read {directory}"))
            }
            None => Err(anyhow!("another mount covers {directory}")),
        }
    }

    /// A stray does harm by its name alone, so it counts even if it cannot be read.
    fn record_stray(&mut self, hierarchy: &Hierarchy, stray: &BytePath) {
        let path = from_the_top(hierarchy, stray);
        self.record(hierarchy, &path, &hierarchy.directory(stray), usage);
        let seen = self.cgroups.seen.entry(hierarchy.name()).or_default();
        seen.entry(path).or_insert(Cgroup { exists: true, ..Cgroup::default() });
    }

    /// Reads `cgroup`, which is named from the top, at `directory`, if that still leads to it.
    fn record(
        &mut self,
        hierarchy: &Hierarchy,
        cgroup: &BytePath,
        directory: &BytePath,
        probe: Probe,
    ) {
        let seen = self.cgroups.seen.entry(hierarchy.name()).or_default();
        let is_known =
            seen.get(cgroup).is_some_and(|cgroup| cgroup.populated.is_some() || !cgroup.exists);
        if is_known || hierarchy.cgroup_at(self.tree, directory).as_ref() != Some(cgroup) {
            return;
        }
        let failed = self.cgroups.failed.entry(hierarchy.name()).or_default();
        match probe(directory.as_path()) {
            Err(error) if !is_gone(&error) => {
                drop(failed.insert(cgroup.clone(), error.to_string()))
            }
            read => {
                failed.remove(cgroup);
                seen.insert(cgroup.clone(), read.unwrap_or_default());
            }
        }
    }
}

fn from_the_top(hierarchy: &Hierarchy, name: &BytePath) -> BytePath {
    hierarchy.mount.root.join(&**name)
}
