//! Who mounts on a path again and again, and how to stop them.

use std::collections::BTreeSet;

use crate::checks::view::View;
use crate::model::kubelet::pods::{Container, PodVolume, Propagation, Volume, pod_of_block_volume};
use crate::model::path::BytePath;
use crate::model::words::list;
use crate::plan::{Finding, InvolvedPod, NoteToOwner, PodRole};

/// The runtime mounts these in every container, and does not list them.
const RUNTIME_MOUNTS: [&str; 3] = ["/dev/shm", "/etc/hostname", "/etc/resolv.conf"];

const ADVICE_FOR_ANY_POD: &str = "In a pod, keep every other volume out of a Bidirectional one: drop \
    the inner mount, or use HostToContainer if the container mounts nothing.";

pub enum Cause<'a> {
    Overlaps(Vec<Overlap<'a>>),
    /// A volume driver, which publishes the volumes of the pods with these UIDs.
    Driver(BTreeSet<String>),
    /// No container that the runtime lists has such volumes.
    NoContainer,
    /// The containers are not known, for this reason.
    Unknown(&'a str),
}

/// A volume inside a Bidirectional one. The runtime's mount of it propagates to the host at each
/// start of the container, and stays there.
pub struct Overlap<'a> {
    container: &'a Container,
    outer: &'a Volume,
    inner: Volume,
    /// The outer volume has the inner one's directory at the same place anyway.
    is_redundant: bool,
}

impl<'a> Cause<'a> {
    /// `points` are the host's paths on which the mounts repeat. `is_misplaced` means that one of
    /// them is not a path for volumes, so a container may have mounted there.
    pub fn of(view: &View<'a>, points: &BTreeSet<&BytePath>, is_misplaced: bool) -> Self {
        let containers = view.containers();
        let overlaps = containers
            .unwrap_or_default()
            .iter()
            .flat_map(|container| overlaps(view, container, points));
        let (of_this_volume, others): (Vec<_>, Vec<_>) = overlaps.partition(|overlap| {
            overlap
                .inner
                .host_path
                .as_ref()
                .is_some_and(|path| points.contains(&real_path(view, path)))
        });
        let volumes = points.iter().filter_map(|point| PodVolume::of(point));
        let published: BTreeSet<_> = volumes
            .filter(|volume| volume.is_published_by_a_driver())
            .map(PodVolume::uid)
            .chain(points.iter().filter_map(|point| pod_of_block_volume(point)))
            .collect();
        match containers {
            _ if !of_this_volume.is_empty() => Self::Overlaps(of_this_volume),
            _ if !others.is_empty() => Self::Overlaps(others),
            Err(why)
                if is_misplaced
                    && !points.iter().any(|point| pod_of_block_volume(point).is_some()) =>
            {
                Self::Unknown(why)
            }
            _ if !published.is_empty() => Self::Driver(published),
            Ok(_) => Self::NoContainer,
            Err(why) => Self::Unknown(why),
        }
    }

    /// Who is to blame, in words that can end a summary.
    pub fn culprit(&self) -> Option<String> {
        match self {
            Self::Overlaps(overlaps) => {
                let pods: BTreeSet<_> =
                    overlaps.iter().map(|overlap| &overlap.container.pod).collect();
                Some(list(pods))
            }
            Self::Driver(_) => Some("a volume driver that binds it again".into()),
            Self::NoContainer | Self::Unknown(_) => None,
        }
    }

    /// `is_pod_volume` means that the source is a pod's own volume, which no script would mount.
    pub fn add_to(&self, finding: Finding, view: &View, is_pod_volume: bool) -> Finding {
        match self {
            Self::Overlaps(overlaps) => {
                let advice: BTreeSet<_> = overlaps.iter().map(|overlap| overlap.advice(view)).collect();
                finding
                    .details(overlaps.iter().map(Overlap::describe))
                    .pods(overlaps.iter().map(|overlap| overlap.involved_pod(view)))
                    .prevention(Vec::from_iter(advice).join(" "))
            }
            Self::Driver(uids) => finding
                .detail(format!(
                    "The driver mounts it each time that it publishes the volume of {}. The pod is not at fault.",
                    list(uids.iter().map(|uid| view.pod(uid)))
                ))
                .prevention("Have the driver's NodePublishVolume do nothing if the target is mounted already."),
            Self::NoContainer if is_pod_volume => finding
                .detail("A container that has since been removed had it inside a Bidirectional volume.")
                .prevention(ADVICE_FOR_ANY_POD),
            Self::Unknown(why) if is_pod_volume => finding
                .detail(format!("A container has it inside a Bidirectional volume. Which is not known: {why}."))
                .prevention(format!("{ADVICE_FOR_ANY_POD} For a token, set automountServiceAccountToken: false.")),
            Self::NoContainer => finding
                .detail("No container on this node has volumes that would do this. A script or a program mounts it at each start, or a pod that is gone did.")
                .prevention("Have the script test with `mountpoint -q` before it mounts."),
            Self::Unknown(why) => finding
                .detail(format!("A script mounts it at each start, or a container has it inside a Bidirectional volume. Which is not known: {why}."))
                .prevention(format!("Have a script test with `mountpoint -q` before it mounts. {ADVICE_FOR_ANY_POD}")),
        }
    }
}

impl Overlap<'_> {
    fn describe(&self) -> String {
        let Container { name, pod, .. } = self.container;
        format!(
            "Container {name} of {pod} has {} inside the Bidirectional volume {}, so each of its starts mounts it on the host.",
            name_of(&self.inner),
            name_of(self.outer)
        )
    }

    /// A CSI plugin's mounts must reach the host, so its volume has to stay Bidirectional.
    fn is_of_a_plugin(&self, view: &View) -> bool {
        let is_in_root_dir =
            |path| view.root_dir().is_ok_and(|root_dir| real_path(view, path).is_within(root_dir));
        self.outer.host_path.as_ref().is_some_and(is_in_root_dir)
    }

    fn advice(&self, view: &View) -> String {
        let (inner, outer) = (&self.inner.container_path, &self.outer.container_path);
        if self.is_redundant {
            format!(
                "Drop the volumeMount on {inner}: {outer} has that directory already, and can stay Bidirectional."
            )
        } else if self.is_of_a_plugin(view) {
            format!("Move the volumeMount on {inner} out of {outer}, which can stay Bidirectional.")
        } else {
            let for_token = if inner.name() == b"serviceaccount" {
                ", or set automountServiceAccountToken: false"
            } else {
                ""
            };
            format!(
                "Use HostToContainer for {outer} if the container mounts nothing there, or change its mountPath so that {inner} lies outside it{for_token}."
            )
        }
    }

    fn note_to_owner(&self, view: &View) -> NoteToOwner {
        let (inner, outer) = (&self.inner.container_path, &self.outer.container_path);
        NoteToOwner {
            problem: format!(
                "Mounts pile up: container {} has {inner} inside its Bidirectional volume {outer}",
                self.container.name
            ),
            advice: match self.is_redundant {
                true => "Drop the inner volumeMount.",
                false if self.is_of_a_plugin(view) => "Move the inner volumeMount elsewhere.",
                false => "Use HostToContainer, or move one of the two.",
            },
        }
    }

    fn involved_pod(&self, view: &View) -> InvolvedPod {
        InvolvedPod {
            role: PodRole::Culprit,
            pod: self.container.pod.clone(),
            container: Some(self.container.name.clone()),
            volumes: vec![self.outer.clone(), self.inner.clone()],
            note: Some(self.note_to_owner(view)),
        }
    }
}

fn name_of(Volume { host_path, container_path, .. }: &Volume) -> String {
    match host_path.as_ref().filter(|path| *path != container_path) {
        Some(host_path) => format!("{container_path} (the host's {host_path})"),
        None => container_path.to_string(),
    }
}

/// The volumes of `container` whose mounts land on one of `points`.
fn overlaps<'a>(
    view: &View,
    container: &'a Container,
    points: &BTreeSet<&BytePath>,
) -> Vec<Overlap<'a>> {
    let mut found = Vec::new();
    for outer in
        container.volumes.iter().filter(|volume| volume.propagation == Propagation::Bidirectional)
    {
        let Some(outer_source) = outer.host_path.as_ref().map(|path| real_path(view, path)) else {
            continue;
        };
        let of_runtime = RUNTIME_MOUNTS
            .map(BytePath::new)
            .into_iter()
            .filter(|path| container.volumes.iter().all(|volume| volume.container_path != *path))
            .map(|container_path| Volume {
                host_path: None,
                container_path,
                propagation: Propagation::None,
            });
        for inner in
            container.volumes.iter().filter(|volume| *volume != outer).cloned().chain(of_runtime)
        {
            let source = inner.host_path.as_ref().map(|path| real_path(view, path));
            let by_path = without_var_run(&inner.container_path)
                .below(&without_var_run(&outer.container_path))
                .map(|rest| outer_source.join(rest));
            // The image may have other symbolic links. Then the volume is stacked on both paths.
            let by_link = || {
                let source = source
                    .as_ref()
                    .filter(|path| points.contains(path) && !path.is_within(&outer_source))?;
                let is_landing = |path: &&&BytePath| {
                    **path != source
                        && path.is_within(&outer_source)
                        && path.name() == inner.container_path.name()
                };
                points.iter().find(is_landing).map(|&path| path.clone())
            };
            if let Some(landing) = by_path.or_else(by_link).filter(|path| points.contains(path)) {
                found.push(Overlap {
                    container,
                    outer,
                    is_redundant: source == Some(landing),
                    inner,
                });
            }
        }
    }
    found
}

/// A hostPath as the mount table spells it. Following its links for real could hang.
fn real_path(view: &View, path: &BytePath) -> BytePath {
    let in_root_dir =
        || Some(view.root_dir().ok()?.join(path.below(&view.settings().ok()?.root_dir)?));
    in_root_dir().unwrap_or_else(|| without_var_run(path))
}

/// On hosts and in nearly all images, /var/run is a link to /run.
fn without_var_run(path: &BytePath) -> BytePath {
    path.below(b"/var/run").map_or_else(|| path.clone(), |rest| BytePath::new("/run").join(rest))
}
