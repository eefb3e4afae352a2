//! Whether an unmount would take another namespace's own mount along.

use std::sync::Arc;

use crate::facts::{ForeignMount, Node};
use crate::model::mounts::{Index, Mount, Tree};

/// `tree` is the table of `node`, less the unmounts that are planned already.
pub fn confirm_unharmed(node: &Node, tree: &Tree, target: Index) -> Result<(), Arc<str>> {
    let foreign = node.live.as_ref().and_then(|live| live.foreign_mounts.as_ref());
    // Only piles were looked for in other namespaces, so a failure to look concerns only layers.
    let foreign = foreign.filter(|it| it.is_ok() || tree.below(target).is_some());
    let parent = tree.parent(target).map(|it| &tree[it]);
    let (Some(foreign), Some(parent @ &Mount { shared: Some(group), .. })) = (foreign, parent)
    else {
        return Ok(());
    };
    let foreign = foreign
        .as_ref()
        .map_err(|why| format!("what containers have mounted on it is not known: {why}"))?;
    let spot = parent.locate(&tree[target].point);
    let is_on_it = |it: &&ForeignMount| (it.on_device, &it.on_directory) == (parent.device, &spot);
    let mut on_it = foreign.iter().filter(is_on_it).peekable();
    let receivers = on_it.peek().map(|_| tree.receivers(group)).unwrap_or_default();

    let was_here = |group| node.table.mounts.iter().any(|it| it.shared == Some(group));
    let receives = |group| receivers.contains(&group);
    let is_reached = |it: &&ForeignMount| {
        // A master that has no member here may be a slave of any group that has.
        it.parent_shared.is_some_and(receives)
            || it.parent_master.is_some_and(|it| receives(it) || !was_here(it))
    };
    on_it.find(is_reached).map_or(Ok(()), |ForeignMount { pid, point, .. }| {
        Err(format!("process {pid} has a mount of its own on {point}, which would go with it")
            .into())
    })
}
