//! The node's facts, with what follows from them for its kubelet.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use crate::checks::policy::Policy;
use crate::facts::{Cgroup, Live, Node};
use crate::model::cgroups::names::{Driver, PodTree};
use crate::model::cgroups::{Hierarchies, Hierarchy, Layout};
use crate::model::kubelet::pick::{Picks, Rule};
use crate::model::kubelet::{Behaviour, Settings, Version};
use crate::model::mounts::{Index, Stack, Tree};
use crate::model::path::BytePath;
use crate::plan::{Finding, Lack};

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
    pub version: Option<Version>,
    pub driver: Option<Driver>,
    pub cgroup_root: Option<String>,
    pub layout: Option<Layout>,
    /// The pod root by subsystem, where every possible version agrees on it.
    pub pods: BTreeMap<String, BytePath>,
    pub mounts: usize,
    pub mount_max: Option<usize>,
    pub deepest_stack: usize,
}

/// Why a check could not tell.
pub struct Unknown {
    why: String,
    remedy: &'static str,
    lacks: Option<Lack>,
}

impl Unknown {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: "", lacks: None }
    }

    pub fn lacks_version(&self) -> bool {
        self.lacks == Some(Lack::KubeletVersion)
    }
}

impl From<Unknown> for Finding {
    fn from(unknown: Unknown) -> Self {
        Self { lacks: unknown.lacks, ..Self::unknown(unknown.why).remedy(unknown.remedy) }
    }
}

impl<'a> View<'a> {
    pub fn new(node: &'a Node, tree: &Tree<'a>, policy: &'a Policy) -> Self {
        let memberships = node.live.as_ref().map(|live| &live.memberships);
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
        self.node.live.as_ref().ok_or_else(|| Unknown {
            why: "a saved mount table does not show this".into(),
            remedy: "Run `kubelet-guard snapshot` on the node, and `check --snapshot` on its output.",
            lacks: Some(Lack::LiveNode),
        })
    }

    /// For verdicts that rest on a mount being absent.
    pub fn whole_table(&self) -> Result<(), Unknown> {
        self.node.table.incomplete.clone().map_or(Ok(()), |why| Err(Unknown::because(why)))
    }

    pub fn settings(&self) -> Result<&'a Settings, Unknown> {
        self.node.settings.as_ref().map_err(|why| Unknown {
            why: why.clone(),
            remedy: "If the kubelet is set up, name it: `kubelet-guard check -- KUBELET ARG...`, or --unit.",
            lacks: None,
        })
    }

    pub fn kubelet(&self) -> Result<Kubelet<'a>, Unknown> {
        let settings = self.settings()?;
        let offered = self.node.live.as_ref().and_then(|live| live.runtime.likely_offer());
        let driver =
            self.by_version("whether the kubelet takes the runtime's cgroup driver", |it| {
                let asks = it.asks_runtime_for_driver(settings);
                offered.filter(|_| asks).unwrap_or(settings.cgroup_driver)
            })?;
        let pods = PodTree::new(&settings.cgroup_root, driver).filter(|_| settings.cgroups_per_qos);
        Ok(Kubelet { settings, driver, pods })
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
        let why = self.node.version.as_ref().err().map_or("", String::as_str);
        Unknown {
            why: format!("{question} depends on its version, which is not known: {why}"),
            remedy: "Give --kubelet-version, or set KUBELET_GUARD_KUBELET_VERSION.",
            lacks: Some(Lack::KubeletVersion),
        }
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

    /// The stacks in the pile under `top`. Where a run left one half collapsed, two layers are one.
    pub fn stacks(&self, tree: &Tree, top: Index) -> Vec<Stack> {
        let point = &tree[top].point;
        let is_unfinished =
            self.node.live.as_ref().is_some_and(|it| it.unfinished_stacks.contains(point));
        tree.stacks(top, if is_unfinished { 2 } else { self.policy.stack_depth })
    }

    /// Both Docker and a CRI runtime may answer, but the kubelet uses only one.
    pub fn uses_docker(&self) -> Result<bool, Unknown> {
        let may = self.settings()?.docker_socket.is_some();
        self.by_version("whether the kubelet talks to Docker", |it| may && it.has_dockershim)
    }

    fn behaviours(&self) -> impl Iterator<Item = Behaviour> {
        Behaviour::possible(self.node.version.as_ref().ok().copied())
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
        let seen = self.seen(hierarchy)?.get(&hierarchy.mount.root.join(&**cgroup));
        seen.ok_or_else(|| Unknown::because(format!("cannot read {}", hierarchy.directory(cgroup))))
    }

    /// The cgroups that were looked at, by path from the top of the hierarchy.
    pub fn seen(&self, hierarchy: &Hierarchy) -> Result<&'a BTreeMap<BytePath, Cgroup>, Unknown> {
        static NONE: BTreeMap<BytePath, Cgroup> = BTreeMap::new();
        Ok(self.live()?.cgroups.seen.get(&hierarchy.name()).unwrap_or(&NONE))
    }

    /// "pod NAMESPACE/NAME (UID)", or as much of that as is known.
    pub fn pod(&self, uid: &str) -> String {
        match self.node.live.as_ref().and_then(|live| live.pod_names.get(uid)) {
            Some(name) => format!("pod {name} ({uid})"),
            None => format!("pod {uid}"),
        }
    }

    pub fn overview(&self, tree: &Tree) -> Overview {
        let kubelet = self.kubelet().ok();
        let pod_tree = kubelet.as_ref().and_then(|it| it.pods.as_ref());
        Overview {
            version: self.node.version.clone().ok(),
            driver: kubelet.as_ref().map(|it| it.driver),
            cgroup_root: self.settings().ok().map(|it| it.cgroup_root.clone()),
            layout: Some(self.layout()),
            pods: pod_tree.map(|it| self.pod_roots(tree, &it.pod_root)).unwrap_or_default(),
            mounts: self.node.table.mounts.len(),
            mount_max: self.node.live.as_ref().and_then(|live| live.kernel.mount_max),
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
