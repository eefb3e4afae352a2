use std::collections::BTreeSet;

use super::support::{Planner, cut};
use super::{AfterReboot, Check, Runs, Verdict};
use crate::checks::unknown::Unknown;
use crate::checks::view::View;
use crate::model::kubelet::Complaint;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Cause, Finding};

pub const CHECK: Check = Check {
    id: "mount-propagation",
    title: "The kubelet's directory or a host path is not on a shared mount",
    explanation: "\
Pods find their volumes empty, or the kubelet or the runtime says:

    error configuring root directory: failed to bind-mount
    path is mounted on ... but it is not a shared mount

The kubelet binds its root directory onto itself and makes it shared if it is not, so a private
mount alone is healthy. That fails on an unbindable mount. It is skipped where the directory
is a symbolic link from a shared mount to a private one. And it has no effect where the kubelet has a
mount namespace of its own, in a container or a sandboxed unit, from which mounts do not reach the
runtime.

The kubelet does not do the same for other host paths, so the guard warns if /, /run or /sys/fs/bpf
is private. It also names a directory of the kubelet that an interrupted repair has left unshared,
which `mount-stack` repairs. The rest is only reported.",
    causes: &[UNBINDABLE, CUT_OFF, NOT_SHARED, PRIVATE_HOST_PATH, LEFT_UNSHARED],
    sign: None,
    runs: Runs::AtEveryGlance,
    repairs: false,
    after_reboot: AfterReboot::Gone,
    needs: super::needs_nothing,
    judge,
};

const UNBINDABLE: Cause = Cause::new("root-dir-unbindable").explaining(&[Complaint::Propagation]);
const CUT_OFF: Cause = Cause::new("root-dir-cut-off");
const NOT_SHARED: Cause = Cause::new("root-dir-not-shared").explaining(&[Complaint::Propagation]);
const PRIVATE_HOST_PATH: Cause =
    Cause::new("host-path-private").explaining(&[Complaint::Propagation]);
const LEFT_UNSHARED: Cause = Cause::new("root-dir-left-unshared");

fn judge(view: &View, planner: &mut Planner) -> Verdict {
    let tree = planner.tree();
    view.live()?;
    view.confirm_has_a_kubelet()?;
    view.whole_table()?;
    let of_root_dir = root_directory(view, tree).unwrap_or_else(|why| Some(why.into()));
    let mut findings: Vec<_> =
        of_root_dir.into_iter().chain(private_host_paths(view, tree)?).collect();
    let Ok(root_dir) = view.root_dir() else { return Ok(findings) };
    let cut = tree
        .tops()
        .filter(|&top| tree[top].point.is_within(root_dir) && cut::is_unshared(view, tree, top));
    findings.extend(cut.map(|layer| {
        Finding::warning(
            LEFT_UNSHARED,
            format!(
                "volumes that the kubelet mounts in {} reach no running container",
                tree[layer].point
            ),
        )
        .about(tree[layer].point.to_string())
        .detail("An interrupted repair has left its top layer unshared.")
        .remedy("The check mount-stack repairs it, or says why it cannot.")
    }));
    Ok(findings)
}

/// The runtime refuses a volume that asks for propagation which its host path does not have.
fn private_host_paths(view: &View, tree: &Tree) -> Result<Option<Finding>, Unknown> {
    const COMMON: [&str; 3] = ["/", "/run", "/sys/fs/bpf"];
    let live = view.live()?;
    // The runtime's table counts, and this is another.
    if live.runtime.in_other_mount_namespace || live.has_own_mount_namespace {
        return Ok(None);
    }
    let mounts = COMMON.iter().filter_map(|path| Some(&tree[tree.resolve(path.as_bytes())?]));
    let private: BTreeSet<_> = mounts
        .filter(|mount| mount.shared.or(mount.master).is_none())
        .map(|mount| &mount.point)
        .collect();
    let is_outermost =
        |point: &&&BytePath| private.iter().all(|other| other == *point || !point.is_within(other));
    let commands = private
        .iter()
        .filter(is_outermost)
        .map(|point| format!("mount --make-rshared {}", point.shell_word()));
    Ok((!private.is_empty()).then(|| {
        Finding::warning(
            PRIVATE_HOST_PATH,
            format!("pods that ask for mount propagation on {} will not start", list(&private)),
        )
        .detail("Those mounts are private. Node exporters, CSI plugins and Cilium ask for it.")
        .remedy(format!("Run `{}`, at every boot.", Vec::from_iter(commands).join("; ")))
    }))
}

fn root_directory(view: &View, tree: &Tree) -> Result<Option<Finding>, Unknown> {
    let live = view.live()?;
    let named = &view.settings()?.root_dir;
    let real = view.root_dir()?;
    let Some(mount) = tree.resolve(real).map(|mount| &tree[mount]) else { return Ok(None) };
    // The kubelet's `MakeRShared` follows no link, and believes the last line that matches.
    let believed = view.node.table.mounts.iter().rfind(|mount| named.is_within(&mount.point));
    let kubelet_shares_it = believed.is_none_or(|mount| mount.shared.is_none());
    let is_shared = mount.shared.is_some();
    let make_shared =
        format!("Run `mount --make-rshared {}`, at every boot.", mount.point.shell_word());

    let finding = if mount.flags.unbindable && kubelet_shares_it {
        Finding::error(
            UNBINDABLE,
            format!("the kubelet would not start: {named} is on an unbindable mount"),
        )
        .remedy(make_shared)
    } else if live.runtime.in_other_mount_namespace && (!is_shared || view.is_sandboxed()?) {
        Finding::warning(CUT_OFF, format!("volumes that the kubelet mounts in {named} will not reach the runtime"))
            .detail("The kubelet has a mount namespace of its own, which that path does not propagate out of.")
            .remedy("Bind it into the kubelet's container with rshared, or drop the unit's sandboxing.")
    } else if !is_shared && !kubelet_shares_it {
        Finding::warning(
            NOT_SHARED,
            format!("{named} is not on a shared mount, and the kubelet will not notice"),
        )
        .detail("Pods that ask for mount propagation will not start.")
        .remedy(make_shared)
    } else {
        return Ok(None);
    };
    Ok(Some(finding.detail(format!("{real} is on mount {} at {}.", mount.id, mount.point))))
}
