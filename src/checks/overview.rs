//! The node as the kubelet will see it, in a few figures.

use std::collections::BTreeMap;

use super::view::View;
use crate::facts::trial::Outcome;
use crate::facts::{Hook, Launch, Live, Unit};
use crate::model::cgroups::Layout;
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::Version;
use crate::model::mounts::Tree;
use crate::model::path::BytePath;

#[derive(Default)]
pub struct Overview {
    pub node: Option<String>,
    pub is_of_a_saved_table: bool,
    pub version: Option<Version>,
    pub driver: Option<Driver>,
    pub cgroup_root: Option<String>,
    pub layout: Option<Layout>,
    /// The pod root by subsystem, where every possible version agrees on it.
    pub pods: BTreeMap<String, BytePath>,
    pub mounts: usize,
    pub mount_max: Option<usize>,
    pub deepest_stack: usize,
    pub launch: Option<Launch>,
    pub unit: Option<Unit>,
    pub kubelet_runs: Option<bool>,
    pub hook: Option<Hook>,
    pub trial: Option<Outcome>,
    pub runtime_socket: Option<BytePath>,
}

pub fn of(view: &View, tree: &Tree) -> Overview {
    let kubelet = view.kubelet().ok();
    let pod_tree = kubelet.as_ref().and_then(|kubelet| kubelet.pods.as_ref());
    let mut launch = view.node.live.as_ref().and_then(|live| live.launch.clone());
    let mut runtime_socket =
        view.settings().ok().and_then(|settings| settings.runtime_socket.clone());
    if let (Ok(true), Ok(settings)) = (view.uses_docker(), view.settings()) {
        runtime_socket = settings.docker_socket.clone();
        if let Some(launch) = &mut launch {
            launch.origins.runtime_endpoint = Some("the settings of its dockershim".into());
        }
    }
    Overview {
        node: view.node.name.clone(),
        is_of_a_saved_table: view.node.live.is_none(),
        kubelet_runs: view.node.live.as_ref().and_then(kubelet_runs),
        trial: view.node.live.as_ref().and_then(|live| Some(live.trial.known()?.outcome.clone())),
        version: view.node.version.known().copied(),
        driver: kubelet.as_ref().map(|kubelet| kubelet.driver),
        cgroup_root: view.settings().ok().map(|settings| settings.cgroup_root.clone()),
        layout: Some(view.layout()),
        launch,
        unit: view.node.live.as_ref().and_then(|live| live.unit.known()?.clone()),
        hook: view.node.live.as_ref().map(|live| live.hook),
        runtime_socket,
        pods: pod_tree.map(|pods| pod_roots(view, tree, &pods.pod_root)).unwrap_or_default(),
        mounts: view.node.table.mounts.len(),
        mount_max: view.node.live.as_ref().and_then(|live| *live.kernel.mount_max.known()?),
        deepest_stack: tree.tops().map(|top| tree.downwards(top).count()).max().unwrap_or(0),
    }
}

/// A unit that is up shows a kubelet only where its main process is one.
fn kubelet_runs(live: &Live) -> Option<bool> {
    let (launch, unit) = (live.launch.as_ref(), live.unit.known().and_then(Option::as_ref));
    match (live.presence.known(), unit) {
        _ if launch.is_some_and(|launch| launch.launcher.as_deref() == Some("process")) => {
            Some(true)
        }
        (Some(presence), _) => Some(presence.is_up),
        (None, Some(unit)) if !unit.is_up() => Some(false),
        (None, Some(_)) => launch?.is_direct().then_some(true),
        (None, None) => None,
    }
}

fn pod_roots(view: &View, tree: &Tree, pod_root: &BytePath) -> BTreeMap<String, BytePath> {
    let picks = view.picks(tree);
    let mut roots = BTreeMap::new();
    for hierarchy in view.hierarchies.of_the_kubelet() {
        let picked = picks.values().map(|picks| picks.of(hierarchy.canonical));
        let mut points = picked.map(|index| &tree[index.unwrap_or(hierarchy.canonical)].point);
        if let Some(point) = points.next().filter(|first| points.all(|point| point == *first)) {
            let root = point.join(&**pod_root);
            roots.extend(
                hierarchy.subsystems.iter().map(|&subsystem| (subsystem.to_owned(), root.clone())),
            );
        }
    }
    roots
}
