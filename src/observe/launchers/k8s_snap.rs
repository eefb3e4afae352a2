//! Canonical Kubernetes, whose script starts a real kubelet with the flags in a file.

use super::{Distribution, Recipe, snap};
use crate::observe::command::CommandLine;
use crate::observe::version::Source;

pub const K8S_SNAP: Distribution = Distribution {
    units: &["snap.k8s.kubelet.service"],
    recognises: |command| command.has_argument("k8s.kubelet"),
    recipe,
};

fn recipe(_: &CommandLine) -> Recipe {
    let version = vec![
        Source::Snap("/snap/k8s/current/meta/snap.yaml".into()),
        Source::Kubelet("/snap/k8s/current/bin/kubelet".into()),
    ];
    Recipe {
        version,
        ..snap::recipe("k8s-snap", "k8s", "/var/snap/k8s/common/args/kubelet".into())
    }
}
