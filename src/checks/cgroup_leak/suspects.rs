//! What each extra mount of a cgroup hierarchy is, and which of them belong together.

use std::fmt;

use foldhash::HashMap;

use crate::checks::view::View;
use crate::facts::Cgroup;
use crate::model::cgroups::{CGROUP_DIRECTORY, Hierarchy};
use crate::model::mounts::{Index, Mount, Tree};
use crate::model::path::contains;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Part of how the node is set up. Never unmounted.
    Deliberate,
    /// A further mount of all that the canonical one shows.
    Copy,
    /// A kubelet that picked it would not find the pod root through it.
    Misleading,
    /// Shows the cgroup of a pod or container that is gone, or a deleted cgroup.
    Dead,
    /// Shows the cgroup of a pod or container that has processes, or may have.
    Live,
}

pub struct Suspect<'a> {
    pub mount: Index,
    pub hierarchy: &'a Hierarchy<'a>,
    pub kind: Kind,
    /// The first mount of its tree, or itself.
    pub group: Index,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Deliberate => "a part of the node's set-up",
            Self::Copy => "a whole hierarchy",
            Self::Misleading => "which has no pod root",
            Self::Dead => "a cgroup that has ended",
            Self::Live => "a container's cgroup that may have processes",
        })
    }
}

/// Every mount of a hierarchy but its canonical one, those of one group together.
pub fn find<'a>(view: &'a View, tree: &Tree) -> Vec<Suspect<'a>> {
    let all: Vec<_> = view
        .hierarchies
        .all
        .iter()
        .map(|hierarchy| (hierarchy, view.seen(hierarchy).ok()))
        .collect();
    let suspect = |(mount, position): (Index, usize)| {
        let (hierarchy, seen) = all[position];
        (mount != hierarchy.canonical).then(|| {
            let seen = seen.and_then(|cgroups| cgroups.get(&tree[mount].root));
            Suspect {
                mount,
                hierarchy,
                kind: kind(view, tree, hierarchy, &tree[mount], seen),
                group: mount,
            }
        })
    };
    let mut suspects: Vec<_> = view.hierarchies.mounts().filter_map(suspect).collect();
    gather_trees(tree, &mut suspects);
    suspects
}

fn kind(
    view: &View,
    tree: &Tree,
    hierarchy: &Hierarchy,
    mount: &Mount,
    seen: Option<&Cgroup>,
) -> Kind {
    if mount.deleted || seen.is_some_and(|cgroup| !cgroup.exists) {
        Kind::Dead
    } else if hierarchy.owner(mount).is_some() {
        let is_idle =
            view.node.live.is_none() || seen.is_some_and(|cgroup| cgroup.populated == Some(false));
        if is_idle { Kind::Dead } else { Kind::Live }
    } else if is_deliberate(view, hierarchy, mount) {
        Kind::Deliberate
    } else if mount.root != hierarchy.mount.root
        || hierarchy.cgroup_at(tree, &mount.point).is_none()
    {
        Kind::Misleading
    } else {
        Kind::Copy
    }
}

fn is_deliberate(view: &View, hierarchy: &Hierarchy, mount: &Mount) -> bool {
    const OWNERS: &[&str] = &["/cilium/", "/calico/", "/lxcfs/", "/cgmanager/"];
    let canonical = hierarchy.mount;
    let is_whole = mount.root == canonical.root;
    let is_in_the_tree = mount.point.is_within(&canonical.point);
    // kind binds the kubelet's cgroup root onto itself, so that runc leaves it alone.
    let is_kubelets = |cgroup: &[u8]| {
        matches!(cgroup, b"/kubelet" | b"/kubelet.slice")
            || view.pods().is_some_and(|pods| *pods.cgroup_root == *cgroup)
    };
    mount.is_in_standard_place()
        || is_whole && OWNERS.iter().any(|owner| contains(&mount.point, owner))
        || is_whole && *mount.point == *b"/dev/cpuset"
        // The node's own cgroup, or a view of the host around a nested node.
        || (is_in_the_tree || !is_whole) && canonical.root.is_within(&mount.root)
        || is_in_the_tree && hierarchy.is_home(&mount.root)
        || is_in_the_tree && mount.root.below(&canonical.root).is_some_and(is_kubelets)
}

/// Puts the mounts of each copy of /sys/fs/cgroup into one group: those in one directory that are
/// named for their hierarchies.
fn gather_trees(tree: &Tree, suspects: &mut [Suspect]) {
    let mut first_in = HashMap::with_capacity_and_hasher(suspects.len(), <_>::default());
    for suspect in suspects.iter_mut().filter(|suspect| suspect.kind != Kind::Deliberate) {
        let mount = &tree[suspect.mount];
        let (directory, name) = mount.point.directory_and_name();
        if is_named_for(suspect.hierarchy, name) {
            suspect.group = *first_in.entry((mount.parent_id, directory)).or_insert(suspect.mount);
        }
    }
    suspects.sort_unstable_by_key(|suspect| (suspect.group, suspect.mount));
    for members in suspects.chunk_by_mut(|one, other| one.group == other.group) {
        if members.len() > 1 && !is_one_tree(tree, members) {
            members.iter_mut().for_each(|suspect| suspect.group = suspect.mount);
        }
    }
}

/// A container's tree shows its own cgroup in nearly every hierarchy. A leak among an operator's
/// whole copies is no such tree, whatever the directory is called.
fn is_one_tree(tree: &Tree, members: &[Suspect]) -> bool {
    let leaks = members.iter().filter(|suspect| suspect.kind >= Kind::Dead).count();
    let is_named_so =
        tree[members[0].mount].point.directory().ends_with(CGROUP_DIRECTORY.as_bytes());
    match leaks {
        0 => is_named_so || members.iter().all(|suspect| suspect.kind == Kind::Copy),
        _ => leaks * 2 >= members.len() && (leaks > 1 || is_named_so),
    }
}

fn is_named_for(hierarchy: &Hierarchy, name: &[u8]) -> bool {
    let is_subsystem =
        |word: &[u8]| hierarchy.subsystems.iter().any(|subsystem| subsystem.as_bytes() == word);
    name.split(|&byte| byte == b',').all(is_subsystem)
}

/// The mount on /sys/fs/cgroup.
pub fn real_tmpfs<'a>(tree: &Tree<'a>) -> Option<&'a Mount> {
    tree.resolve(CGROUP_DIRECTORY.as_bytes())
        .map(|mount| tree.get(mount))
        .filter(|mount| mount.is_in_standard_place())
}

/// The tmpfs of the tree of which `mount` is a member, as `real` is that of the real one.
pub fn tmpfs_around(tree: &Tree, mount: Index, real: Option<&Mount>) -> Option<Index> {
    tree.parent(mount).filter(|&parent| {
        let tmpfs = &tree[parent];
        tmpfs.is("tmpfs")
            && (tmpfs.point.ends_with(CGROUP_DIRECTORY.as_bytes())
                || real.is_some_and(|mount| mount.shows_same(tmpfs)))
            && *tmpfs.point == *tree[mount].point.directory()
    })
}
