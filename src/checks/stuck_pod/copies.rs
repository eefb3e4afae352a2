//! Disks that the host has unmounted, and that a copy of a pod's mount keeps open elsewhere.

use foldhash::HashSet;

use super::KEPT_OPEN;
use crate::checks::view::View;
use crate::facts::Namespace;
use crate::model::kubelet::pods::PodVolume;
use crate::model::mounts::Mount;
use crate::model::path::{BytePath, components};
use crate::plan::{Finding, InvolvedPod, PodRole};

/// For each namespace that has some, the mounts of disks that the host has not mounted.
pub fn disks_elsewhere<'a>(view: &View<'a>) -> Vec<(&'a Namespace, Vec<&'a Mount>)> {
    let is_disk = |mount: &Mount| mount.device.0 != 0 || mount.is_nfs();
    let on_the_host: HashSet<_> = view.node.table.mounts.iter().map(|mount| mount.device).collect();
    let is_elsewhere = |mount: &&Mount| is_disk(mount) && !on_the_host.contains(&mount.device);
    let namespaces = view.node.namespaces().iter().filter(|_| view.node.table.incomplete.is_none());
    namespaces
        .map(|namespace| {
            (namespace, Vec::from_iter(namespace.table.mounts.iter().filter(is_elsewhere)))
        })
        .filter(|(_, mounts)| !mounts.is_empty())
        .collect()
}

pub fn findings(view: &View) -> Vec<Finding> {
    let finding = |(namespace, mounts): (&Namespace, Vec<&Mount>)| {
        let paths =
            mounts.iter().flat_map(|mount| paths_on_the_host(view, namespace, &mount.point));
        let paths: Vec<_> = paths.collect();
        let mut volumes = paths.iter().filter_map(|path| PodVolume::of(path));
        let volume = volumes.find(|volume| namespace.pod != Some(volume.uid()))?;
        Some(describe(view, namespace, volume))
    };
    disks_elsewhere(view).into_iter().filter_map(finding).collect()
}

/// Where the host may have had what `namespace` has on `point`. A pod chooses its own paths.
fn paths_on_the_host(view: &View, namespace: &Namespace, point: &BytePath) -> Vec<BytePath> {
    let containers = view.containers().unwrap_or_default().iter();
    let by_the_runtime = containers
        .filter(|container| namespace.pod.as_ref() == Some(&container.pod.uid))
        .flat_map(|container| &container.volumes)
        .filter_map(|volume| {
            Some(volume.host_path.as_ref()?.join(point.below(&volume.container_path)?))
        });
    // A volume's own path shows through wherever the pods' directory is mounted.
    let names: Vec<_> = components(point).collect();
    let starts_a_volume =
        |names: &[&[u8]]| names[1] == b"volumes" && names[2].starts_with(b"kubernetes.io~");
    let by_its_end = (names.windows(3).position(starts_a_volume))
        .map(|uid| BytePath::new("/pods").join(names[uid..].join(&b'/')));
    by_the_runtime.chain([point.clone()]).chain(by_its_end).collect()
}

fn describe(view: &View, namespace: &Namespace, volume: PodVolume) -> Finding {
    let holder =
        namespace.pod.as_ref().map_or(namespace.name.to_string(), |uid| view.pod(uid).to_string());
    let remedy = match (&namespace.pod, namespace.name.pid) {
        (None, Some(pid)) => format!("Restart the service that `systemctl status {pid}` names."),
        _ => "Restart that pod.".into(),
    };
    let summary = format!(
        "{holder} keeps the disk of volume {} of {} open, through a copy of its mount",
        volume.name(),
        view.pod(&volume.uid())
    );
    Finding::warning(KEPT_OPEN, summary)
        .about(format!("{holder} {}", volume.name()))
        .remedy(remedy)
        .prevention(
            "Mount a directory above the volume instead, with `mountPropagation: HostToContainer`.",
        )
        .pods(namespace.pod.iter().map(|uid| InvolvedPod::new(PodRole::Blocker, view.pod(uid))))
}
