use super::support::Planner;
use super::{Check, Verdict};
use crate::checks::view::View;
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

The guard only reports this.",
    judge,
};

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let (live, tree) = (view.live()?, planner.tree());
    let named = &view.settings()?.root_dir;
    view.whole_table()?;
    let real = live.real_root_dir.as_ref().unwrap_or(named);
    let Some(mount) = tree.resolve(real).map(|mount| &tree[mount]) else { return Ok(Vec::new()) };
    // The kubelet follows no link, and believes the last line that matches.
    let believed = view.node.table.mounts.iter().rfind(|it| named.is_within(&it.point));
    let kubelet_mends = believed.is_none_or(|it| it.shared.is_none());
    let is_shared = mount.shared.is_some();
    let make_shared =
        format!("Run `mount --make-rshared {}`, at every boot.", mount.point.shell_word());

    let finding = if mount.flags.unbindable && kubelet_mends {
        Finding::error(format!("the kubelet would not start: {named} is on an unbindable mount"))
            .remedy(make_shared)
    } else if live.runtime.in_other_mount_namespace && (!is_shared || live.sandboxed) {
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
        return Ok(Vec::new());
    };
    Ok(vec![finding.detail(format!("{real} is on mount {} at {}.", mount.id, mount.point))])
}
