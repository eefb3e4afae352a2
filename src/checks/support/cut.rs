//! Layers that an interrupted collapse has cut off from their peer group.
//!
//! A layer with mounts inside is made a slave and then detached. A guard that is killed between the
//! two leaves a path from which new mounts reach no container.

use crate::checks::view::View;
use crate::model::mounts::{Index, Tree};

/// Whether a run has cut, or was about to cut, the propagation of `layer` and the mounts inside it.
pub fn is_cut(view: &View, tree: &Tree, layer: Index) -> bool {
    let Some(below) = tree.below(layer).filter(|&mount| tree[mount].shows_same(&tree[layer]))
    else {
        return false;
    };
    let (mount, live) = (&tree[layer], view.node.live.as_ref());
    let looks_cut =
        mount.shared.is_none() && mount.master.is_some() && mount.master == tree[below].shared;
    // Without a note, a slave counts as cut only on a path where nobody would want one.
    let is_kubelets = || {
        view.root_dir().is_ok_and(|path| mount.point == *path || *mount.point.directory() == **path)
    };
    live.is_some_and(|live| live.unfinished.has_cut(mount))
        || looks_cut && tree.is_own(layer) && is_kubelets()
}

/// Whether a collapse has cut the layer's propagation, and the layer has not rejoined its peers.
pub fn is_unshared(view: &View, tree: &Tree, layer: Index) -> bool {
    tree[layer].shared.is_none()
        && tree.below(layer).is_some_and(|below| tree[below].shared.is_some())
        && is_cut(view, tree, layer)
}
