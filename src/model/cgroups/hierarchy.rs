//! Which cgroup hierarchies a table shows, and which mount of each is the real one.

use std::collections::BTreeMap;

use serde::Serialize;

use super::owner::Owner;
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::BytePath;

pub const CGROUP_DIRECTORY: &str = "/sys/fs/cgroup";
pub const UNIFIED: &str = "unified";

/// The cgroups that the guard and process 1 are in, by subsystem: where the node itself lives.
pub type Memberships = BTreeMap<String, Vec<BytePath>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    V1,
    Hybrid,
    V2,
    None,
}

impl Layout {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::Hybrid => "hybrid",
            Self::V2 => "v2",
            Self::None => "none",
        }
    }

    /// To a kubelet, hybrid is v1.
    pub fn is_v1(self) -> bool {
        matches!(self, Self::V1 | Self::Hybrid)
    }
}

pub struct Hierarchy<'a> {
    /// As the kubelet names them: `systemd` for `name=systemd`. Just `unified` for cgroup2.
    pub subsystems: Vec<&'a str>,
    pub canonical: Index,
    pub mount: &'a Mount,
    /// All its mounts, the canonical one too, in the table's order.
    pub mounts: Vec<Index>,
    homes: &'a [BytePath],
}

pub struct Hierarchies<'a> {
    pub layout: Layout,
    pub all: Vec<Hierarchy<'a>>,
    mounts: Vec<(Index, u32)>,
}

impl<'a> Hierarchies<'a> {
    pub fn new(tree: &Tree<'a>, memberships: Option<&'a Memberships>) -> Self {
        let mut grouped = Vec::<Members>::new();
        let mut mounts = Vec::new();
        for mount in tree.indices().filter(|&mount| tree[mount].is_cgroup()) {
            let Some(position) = Members::find_or_add(&mut grouped, tree.get(mount)) else {
                continue;
            };
            grouped[position].all.push(mount);
            if tree[mount].is_in_standard_place() {
                grouped[position].standard.push(mount);
            }
            mounts.push((mount, position as u32));
        }
        let hierarchy = |members: Members| {
            let homes = memberships.and_then(|all| all.get(members.key)).map(Vec::as_slice);
            let canonical = canonical(tree, &members, homes).unwrap_or(members.all[0]);
            let mount = tree.get(canonical);
            let subsystems = subsystems(mount).collect();
            Hierarchy {
                subsystems,
                canonical,
                mount,
                mounts: members.all,
                homes: homes.unwrap_or(&[]),
            }
        };
        let all: Vec<_> = grouped.into_iter().map(hierarchy).collect();
        Self { layout: layout(tree, &all), all, mounts }
    }

    /// Every cgroup mount in the table's order, with its hierarchy's position in `all`.
    pub fn mounts(&self) -> impl Iterator<Item = (Index, usize)> {
        self.mounts.iter().map(|&(mount, hierarchy)| (mount, hierarchy as usize))
    }

    pub fn with(&self, subsystem: &str) -> Option<&Hierarchy<'a>> {
        self.all.iter().find(|hierarchy| hierarchy.subsystems.contains(&subsystem))
    }

    /// The hierarchies in which a kubelet looks for pods.
    pub fn of_the_kubelet(&self) -> impl Iterator<Item = &Hierarchy<'a>> {
        self.all.iter().filter(|hierarchy| match self.layout {
            Layout::V2 => hierarchy.is_unified(),
            _ => !hierarchy.is_unified(),
        })
    }

    /// The hierarchies in which a kubelet may insist that its cgroups exist.
    pub fn validated(&self) -> impl Iterator<Item = &Hierarchy<'a>> {
        self.of_the_kubelet().filter(|hierarchy| hierarchy.is_validated())
    }

    /// The hierarchy in which systemd tracks processes.
    pub fn of_systemd(&self) -> Option<&Hierarchy<'a>> {
        self.with("systemd").filter(|_| self.layout.is_v1()).or_else(|| self.with(UNIFIED))
    }
}

impl Hierarchy<'_> {
    pub fn name(&self) -> String {
        self.subsystems.join(",")
    }

    pub fn is_unified(&self) -> bool {
        self.mount.is("cgroup2")
    }

    pub fn is_validated(&self) -> bool {
        const VALIDATED: &[&str] =
            &["cpu", "cpuacct", "cpuset", "memory", "systemd", "pids", "hugetlb", UNIFIED];
        self.subsystems.iter().any(|subsystem| VALIDATED.contains(subsystem))
    }

    /// The directory of `cgroup`, which is named from the canonical mount as a kubelet names it.
    pub fn directory(&self, cgroup: &BytePath) -> BytePath {
        self.mount.point.join(&**cgroup)
    }

    /// The cgroup, named from the top of the hierarchy, that a lookup of `path` ends in.
    pub fn cgroup_at(&self, tree: &Tree, path: &BytePath) -> Option<BytePath> {
        let mount = &tree[tree.resolve(path)?];
        (mount.device == self.mount.device && !mount.deleted).then(|| mount.locate(path))
    }

    /// Whether the node itself lives in `cgroup`, which is named from the top of the hierarchy.
    pub fn is_home(&self, cgroup: &BytePath) -> bool {
        self.mount.root.is_within(cgroup) || self.homes.iter().any(|home| home.is_within(cgroup))
    }

    /// The pod or container whose cgroup `mount` shows, unless that is the node itself.
    pub fn owner<'m>(&self, mount: &'m Mount) -> Option<Owner<'m>> {
        let on_this_node = mount.root.below(&self.mount.root).unwrap_or(&mount.root);
        Owner::of_cgroup(on_this_node).filter(|_| !self.is_home(&mount.root))
    }
}

impl Mount {
    /// Whether the hierarchy is mounted on /sys/fs/cgroup or directly in it.
    pub fn is_in_standard_place(&self) -> bool {
        self.point
            .below(CGROUP_DIRECTORY.as_bytes())
            .is_some_and(|rest| !rest.iter().skip(1).any(|&byte| byte == b'/'))
    }
}

/// The mounts of one hierarchy, while they are being collected.
struct Members<'a> {
    /// A subsystem is in one hierarchy only, so any of them identifies it.
    key: &'a str,
    all: Vec<Index>,
    standard: Vec<Index>,
}

impl<'a> Members<'a> {
    /// The position of `mount`'s hierarchy.
    fn find_or_add(known: &mut Vec<Self>, mount: &'a Mount) -> Option<usize> {
        let key = subsystems(mount).min()?;
        Some(known.iter().position(|members| members.key == key).unwrap_or_else(|| {
            known.push(Self { key, all: Vec::new(), standard: Vec::new() });
            known.len() - 1
        }))
    }
}

fn subsystems(mount: &Mount) -> impl Iterator<Item = &str> {
    let v1 = mount
        .filesystem
        .subsystems
        .iter()
        .map(|subsystem| subsystem.strip_prefix("name=").unwrap_or(subsystem));
    v1.chain(mount.is("cgroup2").then_some(UNIFIED))
}

/// The mount in the standard place if there is one, else the one that shows the most.
fn canonical(tree: &Tree, members: &Members, homes: Option<&[BytePath]>) -> Option<Index> {
    let (mounts, standard) = (&members.all, members.standard.iter().copied());
    let Some(widest) = standard.clone().min_by_key(|&mount| tree[mount].root.len()) else {
        let narrowest = mounts.iter().map(|&mount| tree[mount].root.len()).min()?;
        let widest = mounts.iter().copied().filter(|&mount| tree[mount].root.len() == narrowest);
        return widest.min_by_key(|&mount| !tree.is_visible(mount));
    };
    // A container's view on top of the host's is the real one inside that container, and a leak
    // anywhere else. A saved table does not say which; a runtime never mounts it directly on top.
    let is_intruder = |mount: Index| {
        let root = &tree[mount].root;
        root.below(&tree[widest].root).and_then(Owner::of_cgroup).is_some()
            && match homes {
                Some(homes) => !homes.iter().any(|home| home.is_within(root)),
                None => tree.below(mount).is_some_and(|below| tree[below].is_cgroup()),
            }
    };
    standard.min_by_key(|&mount| (is_intruder(mount), !tree.is_visible(mount)))
}

fn layout(tree: &Tree, all: &[Hierarchy]) -> Layout {
    let top = BytePath::new(CGROUP_DIRECTORY);
    if tree.resolve(&top).is_some_and(|mount| tree[mount].is("cgroup2")) {
        Layout::V2
    } else if all
        .iter()
        .any(|hierarchy| hierarchy.is_unified() && hierarchy.mount.point.directory() == &*top)
    {
        Layout::Hybrid
    } else if all.iter().any(|hierarchy| !hierarchy.is_unified()) {
        Layout::V1
    } else {
        Layout::None
    }
}
