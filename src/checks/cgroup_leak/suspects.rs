//! What each extra mount of a cgroup hierarchy is, and which of them belong together.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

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
    pub site: Index,
}

/// A suspect that is named like a member of /sys/fs/cgroup. Those of one tree have one place: the
/// same parent, and the same directory.
struct Candidate {
    position: usize,
    place_hash: u64,
}

/// Every mount of a hierarchy but its canonical one, those of one site together.
pub fn find<'a>(view: &'a View, tree: &Tree) -> Vec<Suspect<'a>> {
    let all: Vec<_> = view.hierarchies.all.iter().map(|it| (it, view.seen(it).ok())).collect();
    let mut suspects = Vec::new();
    let mut candidates = Vec::new();
    for (mount, position) in view.hierarchies.mounts() {
        let (hierarchy, seen) = all[position];
        if mount != hierarchy.canonical {
            let kind = kind(
                view,
                tree,
                hierarchy,
                &tree[mount],
                seen.and_then(|it| it.get(&tree[mount].root)),
            );
            let (directory, name) = tree[mount].point.directory_and_name();
            if kind != Kind::Deliberate && is_named_for(hierarchy, name) {
                // Hashed here, while its path is in the processor's cache.
                let place_hash = FixedState::default().hash_one((tree[mount].parent_id, directory));
                candidates.push(Candidate { position: suspects.len(), place_hash });
            }
            suspects.push(Suspect { mount, hierarchy, kind, site: mount });
        }
    }
    gather_trees(tree, &mut suspects, &candidates);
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
            view.node.live.is_none() || seen.is_some_and(|it| it.populated == Some(false));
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
        let pods = view.kubelet().ok().and_then(|kubelet| kubelet.pods);
        matches!(cgroup, b"/kubelet" | b"/kubelet.slice")
            || pods.is_some_and(|it| *it.cgroup_root == *cgroup)
    };
    mount.is_in_standard_place()
        || is_whole && OWNERS.iter().any(|owner| contains(&mount.point, owner))
        || is_whole && *mount.point == *b"/dev/cpuset"
        // The node's own cgroup, or a view of the host around a nested node.
        || (is_in_the_tree || !is_whole) && canonical.root.is_within(&mount.root)
        || is_in_the_tree && hierarchy.is_home(&mount.root)
        || is_in_the_tree && mount.root.below(&canonical.root).is_some_and(is_kubelets)
}

/// Gives one site to the mounts of each copy of /sys/fs/cgroup.
fn gather_trees(tree: &Tree, suspects: &mut [Suspect], candidates: &[Candidate]) {
    let mut firsts = HashTable::<&Candidate>::with_capacity(candidates.len());
    for candidate in candidates {
        let place = |it: &Candidate| {
            let mount = &tree[suspects[it.position].mount];
            (mount.parent_id, mount.point.directory())
        };
        let is_sibling = |it: &&Candidate| {
            it.place_hash == candidate.place_hash && place(it) == place(candidate)
        };
        let first =
            firsts.entry(candidate.place_hash, is_sibling, |it| it.place_hash).or_insert(candidate);
        suspects[candidate.position].site = suspects[first.get().position].mount;
    }
    suspects.sort_unstable_by_key(|suspect| (suspect.site, suspect.mount));
    for members in
        suspects.chunk_by_mut(|one, other| one.site == other.site).filter(|it| it.len() > 1)
    {
        let leaks = members.iter().filter(|it| it.kind >= Kind::Dead).count();
        // Elsewhere, one leak must not take an operator's mounts beside it along.
        let is_one_thing = tree[members[0].mount].point.directory().ends_with(b"/cgroup")
            || members.iter().all(|it| it.kind == Kind::Copy)
            || leaks > 1 && leaks * 2 >= members.len();
        if !is_one_thing {
            members.iter_mut().for_each(|it| it.site = it.mount);
        }
    }
}

fn is_named_for(hierarchy: &Hierarchy, name: &[u8]) -> bool {
    let is_subsystem = |word: &[u8]| hierarchy.subsystems.iter().any(|it| it.as_bytes() == word);
    is_subsystem(name) || name.split(|&byte| byte == b',').all(is_subsystem)
}

/// The mount on /sys/fs/cgroup.
pub fn real_holder<'a>(tree: &Tree<'a>) -> Option<&'a Mount> {
    tree.resolve(CGROUP_DIRECTORY.as_bytes())
        .map(|it| tree.get(it))
        .filter(|it| it.is_in_standard_place())
}

/// The tmpfs that holds the tree of which `mount` is a member, as `real` holds the real one.
pub fn holder(tree: &Tree, mount: Index, real: Option<&Mount>) -> Option<Index> {
    tree.parent(mount).filter(|&parent| {
        let holder = &tree[parent];
        holder.is("tmpfs")
            && (holder.point.ends_with(CGROUP_DIRECTORY.as_bytes())
                || real.is_some_and(|it| it.shows_same(holder)))
            && *holder.point == *tree[mount].point.directory()
    })
}
