//! The node's facts, with what follows from them for its kubelet.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::Verdict;
use crate::checks::policy::{FailOn, Policy};
use crate::facts::trial::Outcome;
use crate::facts::{Cgroup, Fact, Hook, Launch, Live, Namespace, Need, Node, Unit};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Hierarchies, Hierarchy, Layout};
use crate::model::kubelet::pick::{Picks, Rule};
use crate::model::kubelet::pods::{Container, Pod};
use crate::model::kubelet::{Behaviour, Settings, Version};
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;
use crate::plan::{ActiveKubelet, Finding, Lack};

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
    /// Absent with cgroupsPerQOS off, or where cgroupRoot makes no valid name.
    pub pods: Option<PodTree>,
}

/// The node as the kubelet will see it, in a few figures.
#[derive(Default)]
pub struct Overview {
    pub node: Option<String>,
    pub version: Option<Version>,
    pub driver: Option<Driver>,
    pub cgroup_root: Option<String>,
    pub layout: Option<Layout>,
    /// The pod root by subsystem, where every possible version agrees on it.
    pub pods: BTreeMap<String, BytePath>,
    pub mounts: usize,
    pub mount_max: Option<usize>,
    pub deepest_stack: usize,
    pub launch: Option<Launch>,
    pub unit: Option<Unit>,
    pub hook: Option<Hook>,
    pub trial: Option<Outcome>,
    pub runtime_socket: Option<BytePath>,
}

/// Why a check could not tell.
pub struct Unknown {
    pub why: String,
    remedy: &'static str,
    lacks: Option<Lack>,
}

impl Unknown {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: "", lacks: None }
    }

    fn not_recorded(why: &str, lacks: Lack) -> Self {
        Self {
            why: why.into(),
            remedy: "Run `kubelet-guard snapshot` on the node, and `check --snapshot` on its output.",
            lacks: Some(lacks),
        }
    }

    pub fn lacks_version(&self) -> bool {
        self.lacks == Some(Lack::KubeletVersion)
    }
}

/// The fact's value. Without one, `question` stays open.
pub fn known<'a, T>(fact: &'a Fact<T>, question: &str) -> Result<&'a T, Unknown> {
    fact.get().map_err(|why| Unknown::because(format!("cannot tell {question}: {why}")))
}

/// The same, for a fact that snapshots of earlier releases lack.
pub fn recorded<'a, T>(fact: &'a Fact<T>, question: &str) -> Result<&'a T, Unknown> {
    match fact {
        Fact::NotRead => {
            Err(Unknown::not_recorded("this snapshot does not show this", Lack::NewerSnapshot))
        }
        _ => known(fact, question),
    }
}

impl From<Unknown> for Finding {
    fn from(unknown: Unknown) -> Self {
        Self { lacks: unknown.lacks, ..Self::unknown(unknown.why).remedy(unknown.remedy) }
    }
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

    /// For verdicts that rest on a mount being absent.
    pub fn whole_table(&self) -> Result<(), Unknown> {
        self.node.table.incomplete.clone().map_or(Ok(()), |why| Err(Unknown::because(why)))
    }

    pub fn settings(&self) -> Result<&'a Settings, Unknown> {
        self.node.settings.get().map_err(|why| Unknown {
            why: why.into(),
            remedy: "If the kubelet is set up, name it: `kubelet-guard check -- KUBELET ARG...`, or --unit.",
            lacks: None,
        })
    }

    /// For verdicts that need no flags, but mean nothing on a machine without a kubelet.
    pub fn confirm_has_a_kubelet(&self) -> Result<(), Unknown> {
        let launch = self.node.live.as_ref().and_then(|it| it.launch.as_ref());
        if launch.is_some_and(|it| it.launcher.is_none()) {
            self.settings().map(drop)
        } else {
            Ok(())
        }
    }

    /// Whether there is a kubelet whose launcher does not show its flags. A snapshot of release
    /// 0.1.0 does not tell that from other trouble with them.
    pub fn flags_are_hidden(&self) -> bool {
        let hides_them =
            |live: &Live| live.launch.as_ref().is_none_or(|it| it.is_opaque || it.has_own_runtime);
        self.settings().is_err() && self.node.live.as_ref().is_some_and(hides_them)
    }

    /// Whether the runtime is down only because its launcher is.
    pub fn launcher_starts_the_runtime(&self) -> bool {
        let starts_it = |it: &Live| {
            it.runtime.is_silent && it.launch.as_ref().is_some_and(|it| it.has_own_runtime)
        };
        self.node.live.as_ref().is_some_and(starts_it)
    }

    pub fn kubelet(&self) -> Result<Kubelet<'a>, Unknown> {
        let settings = self.settings()?;
        let driver = self
            .by_version("whether the kubelet takes the runtime's cgroup driver", |it| {
                let offered =
                    if it.asks_runtime_for_driver(settings) { self.likely_offer()? } else { None };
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

    /// For verdicts that rest on what the other mount namespaces have. A saved table has none.
    pub fn whole_namespaces(&self) -> Result<(), Unknown> {
        const QUESTION: &str = "what other mount namespaces have mounted";
        let Some(live) = &self.node.live else { return Ok(()) };
        let why_not = |it: &Namespace| {
            Some(format!(
                "cannot tell {QUESTION}: in {}, {}",
                it.name,
                it.table.incomplete.as_ref()?
            ))
        };
        known(&live.namespaces, QUESTION)?
            .iter()
            .find_map(why_not)
            .map_or(Ok(()), |it| Err(Unknown::because(it)))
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
            why: format!("{question} depends on its version, which is not known: {why}"),
            remedy: "Give --kubelet-version, or set KUBELET_GUARD_KUBELET_VERSION.",
            lacks: Some(Lack::KubeletVersion),
        }
    }

    /// For a check that repairs nothing, which is not worth the wait for the kubelet's version.
    pub fn unless_version_is_deferred(&self, verdict: Verdict) -> Verdict {
        let is_first_try = self.node.live.as_ref().is_some_and(|live| live.is_first_try);
        let could_hold = matches!(self.policy.fail_on, FailOn::Error | FailOn::Warning);
        match verdict {
            Err(why) if why.lacks_version() && is_first_try && !could_hold => Ok(Vec::new()),
            verdict => verdict,
        }
    }

    /// Whether a kubelet that has not failed waits for the guard. Slow probes are then left out.
    pub fn keeps_a_kubelet_waiting(&self) -> bool {
        let has_failed = |live: &Live| {
            live.unit.known().is_some_and(|it| it.as_ref().is_some_and(|it| it.is_retrying()))
        };
        self.node.live.as_ref().is_some_and(|it| it.run.is_hook() && !has_failed(it))
    }

    /// Whether the kubelet fails if its cgroups are missing in `hierarchy`.
    pub fn insists_on(&self, hierarchy: &Hierarchy) -> Result<bool, Unknown> {
        if hierarchy.subsystems == ["pids"] && self.settings().is_ok_and(|it| it.ignores_pids) {
            return Ok(false);
        }
        self.by_version("whether the kubelet needs its cgroups in hugetlb", |it| {
            hierarchy.is_validated()
                && (it.validates_v1_hugetlb || hierarchy.subsystems != ["hugetlb"])
        })
    }

    /// Both Docker and a CRI runtime may answer, but the kubelet uses only one.
    pub fn uses_docker(&self) -> Result<bool, Unknown> {
        let may = self.settings()?.docker_socket.is_some();
        self.by_version("whether the kubelet talks to Docker", |it| may && it.has_dockershim)
    }

    fn behaviours(&self) -> impl Iterator<Item = Behaviour> {
        Behaviour::possible(self.node.version.known().copied())
    }

    /// What the kubelet picks in the table as it was read, by each rule it may have.
    pub fn picks(&self, tree: &Tree) -> &BTreeMap<Rule, Picks> {
        self.picks.get_or_init(|| self.picks_among(tree, |_| true))
    }

    /// The same, if only the mounts that `is_there` accepts were left.
    pub fn picks_among(
        &self,
        tree: &Tree,
        is_there: impl Fn(Index) -> bool,
    ) -> BTreeMap<Rule, Picks> {
        // A saved table does not show whether there is a `0::` line. Kernels from 4.5 have one.
        let mounted = self.hierarchies.of_the_kubelet().map(|it| it.subsystems.len());
        let names =
            self.node.live.as_ref().map_or(mounted.sum::<usize>() + 1, |it| it.cgroup_names);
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
            let why = self.why_unreadable(hierarchy, &from_the_top).map(|it| format!(": {it}"));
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

    /// With its name, if that is known.
    pub fn pod(&self, uid: &str) -> Pod {
        if let Some(listed) =
            self.containers().unwrap_or_default().iter().find(|it| it.pod.uid == uid)
        {
            return listed.pod.clone();
        }
        let names =
            self.node.live.as_ref().and_then(|live| live.pod_names.get(uid)?.split_once('/'));
        let (namespace, name) =
            names.map(|(namespace, name)| (namespace.into(), name.into())).unzip();
        Pod { namespace, name, uid: uid.into() }
    }

    pub fn overview(&self, tree: &Tree) -> Overview {
        let kubelet = self.kubelet().ok();
        let pod_tree = kubelet.as_ref().and_then(|it| it.pods.as_ref());
        Overview {
            node: self.node.name.clone(),
            trial: self
                .node
                .live
                .as_ref()
                .and_then(|live| Some(live.trial.known()?.outcome.clone())),
            version: self.node.version.known().copied(),
            driver: kubelet.as_ref().map(|it| it.driver),
            cgroup_root: self.settings().ok().map(|it| it.cgroup_root.clone()),
            layout: Some(self.layout()),
            launch: self.node.live.as_ref().and_then(|it| it.launch.clone()),
            unit: self.node.live.as_ref().and_then(|it| it.unit.known()?.clone()),
            hook: self.node.live.as_ref().map(|live| live.hook),
            runtime_socket: self.settings().ok().and_then(|it| it.runtime_socket.clone()),
            pods: pod_tree.map(|it| self.pod_roots(tree, &it.pod_root)).unwrap_or_default(),
            mounts: self.node.table.mounts.len(),
            mount_max: self.node.live.as_ref().and_then(|live| *live.kernel.mount_max.known()?),
            deepest_stack: tree.tops().map(|top| tree.downwards(top).count()).max().unwrap_or(0),
        }
    }

    fn pod_roots(&self, tree: &Tree, pod_root: &BytePath) -> BTreeMap<String, BytePath> {
        let picks = self.picks(tree);
        let mut roots = BTreeMap::new();
        for hierarchy in self.hierarchies.of_the_kubelet() {
            let picked = picks.values().map(|it| it.of(hierarchy.canonical));
            let mut points = picked.map(|it| &tree[it.unwrap_or(hierarchy.canonical)].point);
            if let Some(point) = points.next().filter(|first| points.all(|it| it == *first)) {
                let root = point.join(&**pod_root);
                roots.extend(hierarchy.subsystems.iter().map(|&it| (it.to_owned(), root.clone())));
            }
        }
        roots
    }
}
