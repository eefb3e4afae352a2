//! The node's facts, with what follows from them for its kubelet.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::unknown::{NO_SETTINGS, NO_VERSION, Unknown, known};
use crate::checks::policy::Policy;
use crate::facts::{Cgroup, Live, Namespace, Need, Node};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Hierarchies, Hierarchy, Layout};
use crate::model::kubelet::pick::{Picks, Rule};
use crate::model::kubelet::pods::{Container, Pod};
use crate::model::kubelet::{Behaviour, Settings};
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;
use crate::plan::{ActiveKubelet, Lack};

pub struct View<'a> {
    pub node: &'a Node,
    pub policy: &'a Policy,
    pub hierarchies: Hierarchies<'a>,
    picks: OnceCell<BTreeMap<Rule, Picks>>,
}

/// The settings, with the driver that the kubelet ends up using.
pub struct Kubelet<'a> {
    pub settings: &'a Settings,
    pub driver: Driver,
    /// None with cgroupsPerQOS off, or where cgroupRoot makes no valid name.
    pub pods: Option<PodTree>,
}

impl<'a> View<'a> {
    pub fn new(node: &'a Node, tree: &Tree<'a>, policy: &'a Policy) -> Self {
        let memberships = node.live.as_ref().and_then(|live| live.memberships.known());
        Self {
            node,
            policy,
            hierarchies: Hierarchies::new(tree, memberships),
            picks: OnceCell::new(),
        }
    }

    pub fn layout(&self) -> Layout {
        self.hierarchies.layout
    }

    pub fn live(&self) -> Result<&'a Live, Unknown> {
        self.node.live.as_ref().ok_or_else(|| {
            Unknown::not_recorded("a saved mount table does not show this", Lack::LiveNode)
        })
    }

    /// Fails unless the whole mount table was read. Only then is a mount known to be absent.
    pub fn whole_table(&self) -> Result<(), Unknown> {
        self.node.table.incomplete.clone().map_or(Ok(()), |why| Err(Unknown::because(why)))
    }

    pub fn settings(&self) -> Result<&'a Settings, Unknown> {
        self.node.settings.get().map_err(|why| Unknown {
 cause: NO_SETTINGS,
            why: why.into(),
            remedy: "If the kubelet is set up, name it: `kubelet-guard check -- KUBELET ARG...`, or --unit.",
            lacks: None,
        })
    }

    /// Fails on a machine without a kubelet, but not where only the kubelet's flags are unknown.
    pub fn confirm_has_a_kubelet(&self) -> Result<(), Unknown> {
        let launch = self.node.live.as_ref().and_then(|live| live.launch.as_ref());
        if launch.is_some_and(|launch| launch.launcher.is_none()) {
            self.settings().map(drop)
        } else {
            Ok(())
        }
    }

    pub fn kubelet(&self) -> Result<Kubelet<'a>, Unknown> {
        let settings = self.settings()?;
        let driver = self
            .by_version("whether the kubelet takes the runtime's cgroup driver", |kubelet| {
                let offered = if kubelet.asks_runtime_for_driver(settings) {
                    self.likely_offer()?
                } else {
                    None
                };
                Ok(offered.unwrap_or(settings.cgroup_driver))
            })?
            .map_err(|why: &str| {
                Unknown::because(format!(
                    "cannot tell which cgroup driver the running pods have: {why}"
                ))
            })?;
        let pods = PodTree::new(&settings.cgroup_root, driver).filter(|_| settings.cgroups_per_qos);
        Ok(Kubelet { settings, driver, pods })
    }

    /// The kubelet's cgroups, if they are known and it has any.
    pub fn pods(&self) -> Option<PodTree> {
        self.kubelet().ok()?.pods
    }

    /// What `kubelet` needs to be read.
    pub fn need(&self) -> Option<Need> {
        let (settings, live) = (self.settings().ok()?, self.live().ok()?);
        (live.runtime.is_silent && settings.cgroup_driver == Driver::Cgroupfs)
            .then(|| Need::PodsInSlices(settings.cgroup_root.clone()))
    }

    /// What a kubelet that asks the runtime for its driver will hear. It waits for a runtime that
    /// the guard found silent, whose driver the running pods show.
    fn likely_offer(&self) -> Result<Option<Driver>, &'a str> {
        let Some(Live { runtime, .. }) = &self.node.live else { return Ok(None) };
        match self.need() {
            Some(_) => Ok(runtime.has_pods_in_slices.get()?.then_some(Driver::Systemd)),
            None => Ok(runtime.offered_driver),
        }
    }

    /// The kubelet's root directory, with symbolic links followed.
    pub fn root_dir(&self) -> Result<&'a BytePath, Unknown> {
        let named = &self.settings()?.root_dir;
        let Some(live) = &self.node.live else { return Ok(named) };
        Ok(known(&live.real_root_dir, "where the kubelet's directory is")?
            .as_ref()
            .unwrap_or(named))
    }

    pub fn is_sandboxed(&self) -> Result<bool, Unknown> {
        let Some(live) = &self.node.live else { return Ok(false) };
        known(&live.sandboxed, "whether the guard sees the node's mounts").copied()
    }

    /// The kubelet that runs, or may be running.
    pub fn active_kubelet(&self) -> Option<ActiveKubelet> {
        let live = self.node.live.as_ref()?;
        ActiveKubelet::of(live, &live.running_kubelet)
    }

    /// Fails unless the table of every other mount namespace was read whole. A saved table has no others.
    pub fn whole_namespaces(&self) -> Result<(), Unknown> {
        const QUESTION: &str = "what other mount namespaces have mounted";
        let Some(live) = &self.node.live else { return Ok(()) };
        let why_not = |namespace: &Namespace| {
            Some(format!(
                "cannot tell {QUESTION}: in {}, {}",
                namespace.name,
                namespace.table.incomplete.as_ref()?
            ))
        };
        known(&live.namespaces, QUESTION)?
            .iter()
            .find_map(why_not)
            .map_or(Ok(()), |why| Err(Unknown::because(why)))
    }

    /// The answer to `question`, if every version that this kubelet may have gives the same.
    pub fn by_version<T: PartialEq>(
        &self,
        question: &str,
        answer: impl Fn(Behaviour) -> T,
    ) -> Result<T, Unknown> {
        let mut answers = self.behaviours().map(answer);
        let first = answers.next().filter(|first| answers.all(|other| other == *first));
        first.ok_or_else(|| self.needs_version(question))
    }

    pub fn needs_version(&self, question: &str) -> Unknown {
        let why = self.node.version.get().err().unwrap_or_default();
        Unknown {
            cause: NO_VERSION,
            why: format!("{question} depends on its version, which is not known: {why}"),
            remedy: "Give --kubelet-version, or set KUBELET_GUARD_KUBELET_VERSION.",
            lacks: Some(Lack::KubeletVersion),
        }
    }

    /// Both Docker and a CRI runtime may answer, but the kubelet uses only one.
    pub fn uses_docker(&self) -> Result<bool, Unknown> {
        let settings = self.settings()?;
        let may = settings.docker_socket.is_some() || settings.docker_is_on_network;
        self.by_version("whether the kubelet talks to Docker", |kubelet| {
            may && kubelet.has_dockershim
        })
    }

    fn behaviours(&self) -> impl Iterator<Item = Behaviour> {
        Behaviour::possible(self.node.version.known().copied())
    }

    /// What the kubelet picks in the table as it was read, by each rule it may have.
    pub fn picks(&self, tree: &Tree) -> &BTreeMap<Rule, Picks> {
        self.picks.get_or_init(|| self.picks_among(tree, |_| true))
    }

    /// What the kubelet would pick if only the mounts that `is_there` accepts were left.
    pub fn picks_among(
        &self,
        tree: &Tree,
        is_there: impl Fn(Index) -> bool,
    ) -> BTreeMap<Rule, Picks> {
        // A saved table does not show whether there is a `0::` line. Kernels from 4.5 have one.
        let mounted = self.hierarchies.of_the_kubelet().map(|hierarchy| hierarchy.subsystems.len());
        let names =
            self.node.live.as_ref().map_or(mounted.sum::<usize>() + 1, |live| live.cgroup_names);
        let mut picks = BTreeMap::new();
        for Behaviour { mount_rule: rule, .. } in self.behaviours() {
            picks
                .entry(rule)
                .or_insert_with(|| Picks::new(rule, names, tree, &self.hierarchies, &is_there));
        }
        picks
    }

    /// `cgroup` is named from the canonical mount, as a kubelet names it.
    pub fn cgroup(&self, hierarchy: &Hierarchy, cgroup: &BytePath) -> Result<&'a Cgroup, Unknown> {
        let from_the_top = hierarchy.mount.root.join(&**cgroup);
        self.seen(hierarchy)?.get(&from_the_top).ok_or_else(|| {
            let why = self.why_unreadable(hierarchy, &from_the_top).map(|why| format!(": {why}"));
            Unknown::because(format!(
                "cannot read {}{}",
                hierarchy.directory(cgroup),
                why.unwrap_or_default()
            ))
        })
    }

    /// `cgroup` is named from the top of the hierarchy.
    pub fn why_unreadable(&self, hierarchy: &Hierarchy, cgroup: &BytePath) -> Option<&'a String> {
        self.node.live.as_ref()?.cgroups.failed.get(&hierarchy.name())?.get(cgroup)
    }

    /// The cgroups that were looked at, by path from the top of the hierarchy.
    pub fn seen(&self, hierarchy: &Hierarchy) -> Result<&'a BTreeMap<BytePath, Cgroup>, Unknown> {
        static NONE: BTreeMap<BytePath, Cgroup> = BTreeMap::new();
        Ok(self.live()?.cgroups.seen.get(&hierarchy.name()).unwrap_or(&NONE))
    }

    /// The containers that the runtime lists, or why they are not known.
    pub fn containers(&self) -> Result<&'a [Container], &'a str> {
        let live = self.node.live.as_ref().ok_or("a saved table does not show containers")?;
        if matches!(self.uses_docker(), Ok(true)) {
            return Err("dockershim does not tell the propagation of volumes");
        }
        live.containers.get().map(Vec::as_slice)
    }

    /// The pod with this UID, and its name if that is known.
    pub fn pod(&self, uid: &str) -> Pod {
        if let Some(listed) =
            self.containers().unwrap_or_default().iter().find(|container| container.pod.uid == uid)
        {
            return listed.pod.clone();
        }
        let names =
            self.node.live.as_ref().and_then(|live| live.pod_names.get(uid)?.split_once('/'));
        let (namespace, name) =
            names.map(|(namespace, name)| (namespace.into(), name.into())).unzip();
        Pod { namespace, name, uid: uid.into() }
    }
}
