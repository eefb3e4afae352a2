//! What each extra mount of a cgroup hierarchy is, and which of them belong together.

use foldhash::HashMap;

use crate::cgroups::{CGROUP_DIRECTORY, Hierarchy};
use crate::checks::support::View;
use crate::mounts::{Index, Mount, Tree};
use crate::path::{BytePath, contains};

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

/// Every mount of a hierarchy but its canonical one, ordered by site.
pub fn find<'a>(view: &'a View, tree: &Tree) -> Vec<Suspect<'a>> {
    let mut suspects = Vec::new();
    for hierarchy in &view.hierarchies.all {
        for &mount in hierarchy.mounts.iter().filter(|&&it| it != hierarchy.canonical) {
            suspects.push(Suspect { mount, hierarchy, kind: kind(view, tree, hierarchy, mount), site: mount });
        }
    }
    gather_trees(tree, &mut suspects);
    suspects.sort_unstable_by_key(|suspect| (suspect.site, suspect.mount));
    suspects
}

fn kind(view: &View, tree: &Tree, hierarchy: &Hierarchy, index: Index) -> Kind {
    let mount = &tree[index];
    let seen = view.seen(hierarchy).ok().and_then(|seen| seen.get(&mount.root));
    if mount.deleted || seen.is_some_and(|cgroup| !cgroup.exists) {
        Kind::Dead
    } else if hierarchy.owner(mount).is_some() {
        let is_idle = view.node.live.is_none() || seen.is_some_and(|it| it.populated == Some(false));
        if is_idle { Kind::Dead } else { Kind::Live }
    } else if is_deliberate(view, hierarchy, mount) {
        Kind::Deliberate
    } else if mount.root != hierarchy.mount.root || hierarchy.cgroup_at(tree, &mount.point).is_none() {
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
        matches!(cgroup, b"/kubelet" | b"/kubelet.slice") || pods.is_some_and(|it| *it.cgroup_root == *cgroup)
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
fn gather_trees(tree: &Tree, suspects: &mut [Suspect]) {
    let mut siblings = HashMap::<_, Vec<usize>>::default();
    for (position, suspect) in suspects.iter().enumerate() {
        let mount = &tree[suspect.mount];
        if suspect.kind != Kind::Deliberate && is_named_for(suspect.hierarchy, mount.point.name()) {
            siblings.entry((mount.parent_id, mount.point.directory())).or_default().push(position);
        }
    }
    for ((_, directory), members) in siblings {
        let leaks = members.iter().filter(|&&it| suspects[it].kind >= Kind::Dead).count();
        // Elsewhere, one leak must not take an operator's mounts beside it along.
        let is_one_thing = directory.ends_with(b"/cgroup")
            || members.iter().all(|&it| suspects[it].kind == Kind::Copy)
            || leaks > 1 && leaks * 2 >= members.len();
        if let Some(site) = members.iter().map(|&it| suspects[it].mount).min().filter(|_| is_one_thing) {
            members.into_iter().for_each(|it| suspects[it].site = site);
        }
    }
}

fn is_named_for(hierarchy: &Hierarchy, name: &[u8]) -> bool {
    let mut words = name.split(|&byte| byte == b',');
    words.all(|word| hierarchy.subsystems.iter().any(|it| it.as_bytes() == word))
}

/// The tmpfs that holds the tree of which `mount` is a member, as /sys/fs/cgroup holds the real one.
pub fn holder(tree: &Tree, mount: Index) -> Option<Index> {
    let parent = tree.parent(mount).filter(|&parent| tree[parent].is("tmpfs"))?;
    let holder = &tree[parent];
    let is_bind_of_the_real_one = || {
        let real = tree.resolve(&BytePath::new(CGROUP_DIRECTORY)).map(|real| &tree[real]);
        real.is_some_and(|real| real.is_in_standard_place() && real.shows_same(holder))
    };
    (*holder.point == *tree[mount].point.directory()
        && (holder.point.ends_with(CGROUP_DIRECTORY.as_bytes()) || is_bind_of_the_real_one()))
    .then_some(parent)
}
