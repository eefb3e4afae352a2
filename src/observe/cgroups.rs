//! Which cgroups the checks ask about, and the way to each.

use std::io;
use std::path::Path;

use super::cgroupfs::{activity, is_gone, is_populated, presence, subdirectories, usage};
use super::{kernel, processes};
use crate::checks::view::{Kubelet, View};
use crate::clients::systemd::{Patience, manager};
use crate::facts::{Cgroup, Cgroups};
use crate::model::cgroups::names::{CgroupName, Driver, PodTree};
use crate::model::cgroups::owner::Owner;
use crate::model::cgroups::{Hierarchy, Layout, UNIFIED, orphans};
use crate::model::mounts::Tree;
use crate::model::path::{BytePath, contains};

pub fn read(view: &View, tree: &Tree, patience: Patience) -> Cgroups {
    let mut reader = Reader { tree, cgroups: Cgroups::default() };
    for hierarchy in &view.hierarchies.all {
        for &mount in hierarchy.mounts.iter().filter(|&&it| tree[it].root != hierarchy.mount.root) {
            let (root, point) = (&tree[mount].root, &tree[mount].point);
            let through_canonical =
                root.below(&hierarchy.mount.root).map(|it| hierarchy.mount.point.join(it));
            let probe = if hierarchy.owner(&tree[mount]).is_some() { activity } else { usage };
            for directory in through_canonical.iter().chain([point]) {
                reader.record(hierarchy, root, directory, probe);
            }
        }
    }
    for hierarchy in view.hierarchies.of_the_kubelet() {
        reader.record_named(hierarchy, &BytePath::root(), presence);
    }
    if let Ok(kubelet) = view.kubelet()
        && let Some(pods) = &kubelet.pods
    {
        reader.record_required(view, &kubelet, pods);
        if kubelet.driver == Driver::Systemd {
            reader.record_strays(view, pods);
            reader.cgroups.pod_slice_is_active =
                reader.is_slice_active_without_directory(view, pods, patience);
        }
        if pods.cgroup_root != BytePath::root() {
            reader.cgroups.other_pod_roots = reader.other_pod_roots(view, pods).ok();
        }
        reader.record_what_blocks_cpu(view);
    }
    reader.cgroups
}

/// Whether the last kubelet had the systemd driver, although this one is configured otherwise.
pub fn has_pods_in_slices(view: &View, tree: &Tree) -> bool {
    let Ok(settings) = view.settings() else { return false };
    let reader = Reader { tree, cgroups: Cgroups::default() };
    let has_pods = |driver| {
        let Some(pods) = PodTree::new(&settings.cgroup_root, driver) else { return false };
        view.hierarchies.of_the_kubelet().any(|hierarchy| {
            let children = |parent| reader.children(hierarchy, parent).unwrap_or_default();
            pods.pod_parents.iter().flat_map(children).any(|child| {
                Owner::of_cgroup(&child).is_some()
                    && is_populated(hierarchy.directory(&child).as_path()).unwrap_or(false)
            })
        })
    };
    settings.cgroup_driver == Driver::Cgroupfs
        && has_pods(Driver::Systemd)
        && !has_pods(Driver::Cgroupfs)
}

struct Reader<'a> {
    tree: &'a Tree<'a>,
    cgroups: Cgroups,
}

type Probe = fn(&Path) -> io::Result<Cgroup>;

impl Reader<'_> {
    /// Reads `cgroup` at `directory`, unless a mount makes that something else, which might hang.
    fn record(
        &mut self,
        hierarchy: &Hierarchy,
        cgroup: &BytePath,
        directory: &BytePath,
        probe: Probe,
    ) {
        let seen = self.cgroups.seen.entry(hierarchy.name()).or_default();
        let is_known = seen.get(cgroup).is_some_and(|it| it.populated.is_some() || !it.exists);
        if is_known || hierarchy.cgroup_at(self.tree, directory).as_ref() != Some(cgroup) {
            return;
        }
        match probe(directory.as_path()) {
            Ok(read) => drop(seen.insert(cgroup.clone(), read)),
            Err(error) if is_gone(&error) => drop(seen.insert(cgroup.clone(), Cgroup::default())),
            Err(_) => {}
        }
    }

    /// `name` starts at the canonical mount.
    fn record_named(&mut self, hierarchy: &Hierarchy, name: &BytePath, probe: Probe) {
        self.record(
            hierarchy,
            &hierarchy.mount.root.join(&**name),
            &hierarchy.directory(name),
            probe,
        );
    }

    fn get(&self, hierarchy: &Hierarchy, name: &BytePath) -> Option<&Cgroup> {
        self.cgroups.seen.get(&hierarchy.name())?.get(&hierarchy.mount.root.join(&**name))
    }

    fn record_required(&mut self, view: &View, kubelet: &Kubelet, pods: &PodTree) {
        let reserved = kubelet.settings.reserved.iter();
        let reserved = reserved
            .filter_map(|it| CgroupName::parse(&it.cgroup, kubelet.driver).path(kubelet.driver));
        for name in reserved.chain([pods.pod_root.clone()]) {
            for hierarchy in view.hierarchies.validated() {
                name.descent()
                    .skip(1)
                    .for_each(|step| self.record_named(hierarchy, &BytePath::new(step), presence));
            }
        }
    }

    fn record_strays(&mut self, view: &View, pods: &PodTree) {
        for hierarchy in view.hierarchies.of_the_kubelet() {
            for parent in &pods.pod_parents {
                let children = self.children(hierarchy, parent).unwrap_or_default();
                for stray in children.iter().filter(|it| orphans::is_fatal(it, pods)) {
                    self.record_named(hierarchy, stray, usage);
                }
            }
        }
    }

    fn children(&self, hierarchy: &Hierarchy, name: &BytePath) -> io::Result<Vec<BytePath>> {
        let directory = hierarchy.directory(name);
        if hierarchy.cgroup_at(self.tree, &directory).is_none() {
            return Ok(Vec::new());
        }
        let children = subdirectories(directory.as_path())?;
        Ok(children.iter().map(|child| name.join(BytePath::from_path(child).name())).collect())
    }

    fn is_slice_active_without_directory(
        &self,
        view: &View,
        pods: &PodTree,
        patience: Patience,
    ) -> bool {
        let named = view.hierarchies.with("systemd").filter(|_| view.layout() == Layout::Hybrid);
        let slice = BytePath::new(pods.pod_root.name()).to_string();
        named.and_then(|it| self.get(it, &pods.pod_root)).is_some_and(|it| !it.exists)
            && manager::is_active(&slice, patience)
    }

    /// Searches the node's own cgroups, not those of containers, where nested nodes have their pods.
    fn other_pod_roots(&self, view: &View, pods: &PodTree) -> io::Result<Vec<BytePath>> {
        let mut found = Vec::new();
        // Every runtime puts its containers in these.
        let searched = |it: &&Hierarchy| {
            it.subsystems.iter().any(|name| [UNIFIED, "memory", "pids", "systemd"].contains(name))
        };
        for hierarchy in view.hierarchies.validated().filter(searched) {
            let mut waiting = vec![BytePath::root()];
            while let Some(name) = waiting.pop() {
                let is_pod_root = matches!(name.name(), b"kubepods" | b"k8s.io")
                    || name.ends_with(b"kubepods.slice");
                if name == pods.pod_root
                    || found.contains(&name)
                    || Owner::of_cgroup(&name).is_some()
                {
                    continue;
                } else if !is_pod_root
                    || pods.pod_root.is_within(&name) && !self.holds_pods(hierarchy, &name)?
                {
                    waiting.extend(self.children(hierarchy, &name)?);
                } else if is_populated(hierarchy.directory(&name).as_path())? {
                    found.push(name);
                }
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// A cgroupRoot may itself be called `kubepods`.
    fn holds_pods(&self, hierarchy: &Hierarchy, name: &BytePath) -> io::Result<bool> {
        let is_of_pods =
            |it: &BytePath| Owner::of_cgroup(it).is_some() || contains(it.name(), "burstable");
        Ok(self.children(hierarchy, name)?.iter().any(is_of_pods))
    }

    fn record_what_blocks_cpu(&mut self, view: &View) {
        let unified = view.hierarchies.validated().next().filter(|_| view.layout() == Layout::V2);
        let has_cpu = |controllers: &[String]| controllers.iter().any(|it| it == "cpu");
        let top = unified.and_then(|it| self.get(it, &BytePath::root()));
        if top.is_some_and(|top| has_cpu(&top.controllers) && !has_cpu(&top.enabled)) {
            self.cgroups.realtime_processes = processes::realtime();
            if !self.cgroups.realtime_processes.is_empty() {
                self.cgroups.realtime_groups = kernel::has_realtime_groups();
            }
        }
    }
}
