//! Commands with which an operator unmounts by hand. None grows with the number of mounts.

use std::collections::BTreeSet;

use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::{Index, Tree};
use crate::model::path::BytePath;

/// A longer list of commands is replaced by one loop over the mount table.
const MOST_BYTES: usize = 400;

/// Unmounts every layer of the pile under `top`, and all that is mounted inside them.
pub fn pile(tree: &Tree, top: Index) -> String {
    upper_layers(tree, top, 0)
}

/// As `pile`, at or below an emptyDir. The tmpfs of one with `medium: Memory` stays.
pub fn off_an_empty_dir(tree: &Tree, top: Index) -> String {
    let depth = PodVolume::of(&tree[top].point).and_then(PodVolume::depth_in_an_empty_dir);
    let bottom = tree.downwards(top).skip(1).last();
    let has_own_mount = depth == Some(0) && bottom.is_some_and(|layer| tree[layer].is_in_memory());
    upper_layers(tree, top, usize::from(has_own_mount))
}

/// As `pile`, but leaves the lowest `kept` layers.
pub fn upper_layers(tree: &Tree, top: Index, kept: usize) -> String {
    let mut layers: Vec<_> = tree.downwards(top).collect();
    layers.truncate(layers.len() - kept);
    let path = tree[top].point.shell_word();
    let once = Method::for_layers(tree, &layers).command(&path);
    // One unmount removes one layer or, if they are peers, many, so a loop cannot have a fixed count.
    match (layers.len(), kept) {
        (1, _) => once,
        (_, 0) => format!("while {once}; do :; done"),
        _ => format!("while (($(findmnt -Cno ID {path} | wc -l) > {kept})) && {once}; do :; done"),
    }
}

/// Unmounts all that is mounted below `directory`, but not on it. Returns None if nothing is.
pub fn below(tree: &Tree, directory: &BytePath) -> Option<String> {
    let tops = piles_below(tree, directory);
    let outer = &tree[tree.outer(*tops.first()?)?];
    let layers: Vec<_> = tops.iter().flat_map(|&top| tree.downwards(top)).collect();
    let mut commands = Vec::new();
    for &top in &tops {
        commands.push(pile(tree, top));
        if commands.iter().map(String::len).sum::<usize>() > MOST_BYTES {
            commands = vec![sweep(directory, Method::for_layers(tree, &layers))];
            break;
        }
    }
    // A volume that is a bind mount is a peer of its source, which must keep its own mounts.
    if outer.point == *directory && reaches_other_mounts(tree, &layers) {
        commands.insert(0, format!("mount --make-rslave {}", directory.shell_word()));
    }
    Some(commands.join("; "))
}

/// The tops of the outermost piles below `directory`. One that hides another comes before it.
pub fn piles_below(tree: &Tree, directory: &BytePath) -> Vec<Index> {
    let inside = tree.resolve(directory).into_iter().flat_map(|outer| tree.tops_inside(outer));
    let mut tops: Vec<_> = inside.filter(|&top| tree[top].point.is_within(directory)).collect();
    tops.sort_unstable_by_key(|&top| &tree[top].point);
    tops
}

/// The mounts that propagation removes too when `mounts` are unmounted.
pub fn copies_of(tree: &Tree, mounts: &[Index]) -> BTreeSet<Index> {
    let mut copies = BTreeSet::new();
    for &mount in mounts {
        // A peer of an earlier mount has the same copies.
        if !copies.contains(&mount) {
            copies.extend(tree.removal(mount).propagated().iter().copied());
        }
    }
    copies
}

/// Whether unmounting `mounts` would unmount anything on the host that is not the same pod's.
fn reaches_other_mounts(tree: &Tree, mounts: &[Index]) -> bool {
    let pod_of = |mount: Index| PodVolume::of(&tree[mount].point).map(PodVolume::uid);
    let pod = mounts.first().and_then(|&mount| pod_of(mount));
    let points: BTreeSet<_> = mounts.iter().map(|&mount| &tree[mount].point).collect();
    let on_the_host = copies_of(tree, mounts).into_iter().filter(|&copy| tree.is_own(copy));
    on_the_host
        .filter(|&copy| !points.contains(&tree[copy].point))
        .any(|copy| pod.is_none() || pod_of(copy) != pod)
}

/// findmnt writes unusual bytes as `\xNN`, which printf turns back.
fn sweep(directory: &BytePath, method: Method) -> String {
    format!(
        "findmnt -rno TARGET | sort -u | while read -r p; do printf -v p %b \"$p\"; \
         [[ $p != {}/* ]] || while {}; do :; done 2>/dev/null; done",
        directory.shell_word(),
        method.command("\"$p\"")
    )
}

struct Method {
    /// A plain `umount` waits for a dead server, and fails if anything is mounted inside. But it is
    /// the faster one, since it does not read the mount table.
    is_lazy: bool,
    /// The mounts inside are copies, as from `mount --rbind`, and their originals would go too.
    must_cut: bool,
}

impl Method {
    fn for_layers(tree: &Tree, layers: &[Index]) -> Self {
        let needs_lazy = |&layer: &Index| {
            tree[layer].is_nfs()
                || tree[layer].filesystem.kind.starts_with("fuse")
                || tree.has_mounts_inside(layer)
        };
        let inside = layers.iter().flat_map(|&layer| tree.subtree(layer).into_iter().skip(1));
        Self {
            is_lazy: layers.iter().any(needs_lazy),
            must_cut: reaches_other_mounts(tree, &Vec::from_iter(inside)),
        }
    }

    /// With -c, neither program looks at the path, which may hang.
    fn command(&self, path: &str) -> String {
        match (self.must_cut, self.is_lazy) {
            (true, _) => format!("mount -c --make-rslave {path} && umount -lc {path}"),
            (false, true) => format!("umount -lc {path}"),
            (false, false) => format!("umount {path}"),
        }
    }
}
