use super::support::{Planner, cut};
use super::{Check, Verdict};
use crate::checks::view::{Unknown, View};
use crate::model::mounts::Tree;
use crate::plan::Finding;

pub const CHECK: Check = Check {
    id: "mount-propagation",
    title: "The kubelet's directory is not on a shared mount",
    explanation: "\
Pods find their volumes empty, or the kubelet or the runtime says:

    error configuring root directory: failed to bind-mount
    path is mounted on ... but it is not a shared mount

The kubelet binds its root directory onto itself and makes it shared if it is not, so a private
mount alone is healthy. That fails on an unbindable mount. It is left undone where the directory
is a symbolic link from a shared mount to a private one. And it is in vain where the kubelet has a
mount namespace of its own, in a container or a sandboxed unit, from which mounts do not reach the
runtime.

It also names a directory of the kubelet that an interrupted repair has left unshared, which
`mount-stack` mends. The rest is only reported.",
    needs: super::needs_nothing,
    judge,
};

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let tree = planner.tree();
    let mut findings: Vec<_> = root_directory(view, tree)?.into_iter().collect();
    let root_dir = view.root_dir()?;
    let cut = tree
        .tops()
        .filter(|&it| tree[it].point.is_within(root_dir) && cut::is_unshared(view, tree, it));
    findings.extend(cut.map(|layer| {
        Finding::warning(format!(
            "volumes that the kubelet mounts in {} reach no running container",
            tree[layer].point
        ))
        .detail("An interrupted repair has left its top layer unshared.")
        .remedy("The check mount-stack mends it, or says why it cannot.")
    }));
    Ok(findings)
}

fn root_directory(view: &View, tree: &Tree) -> Result<Option<Finding>, Unknown> {
    let live = view.live()?;
    let named = &view.settings()?.root_dir;
    view.whole_table()?;
    let real = view.root_dir()?;
    let Some(mount) = tree.resolve(real).map(|mount| &tree[mount]) else { return Ok(None) };
    // The kubelet's `MakeRShared` follows no link, and believes the last line that matches.
    let believed = view.node.table.mounts.iter().rfind(|it| named.is_within(&it.point));
    let kubelet_mends = believed.is_none_or(|it| it.shared.is_none());
    let is_shared = mount.shared.is_some();
    let make_shared =
        format!("Run `mount --make-rshared {}`, at every boot.", mount.point.shell_word());

    let finding = if mount.flags.unbindable && kubelet_mends {
        Finding::error(format!("the kubelet would not start: {named} is on an unbindable mount"))
            .remedy(make_shared)
    } else if live.runtime.in_other_mount_namespace && (!is_shared || view.is_sandboxed()?) {
        Finding::warning(format!("volumes that the kubelet mounts in {named} will not reach the runtime"))
            .detail("The kubelet has a mount namespace of its own, which that path does not propagate out of.")
            .remedy("Bind it into the kubelet's container with rshared, or drop the unit's sandboxing.")
    } else if !is_shared && !kubelet_mends {
        Finding::warning(format!(
            "{named} is not on a shared mount, and the kubelet will not notice"
        ))
        .detail("Pods that ask for mount propagation will not start.")
        .remedy(make_shared)
    } else {
        return Ok(None);
    };
    Ok(Some(finding.detail(format!("{real} is on mount {} at {}.", mount.id, mount.point))))
}
