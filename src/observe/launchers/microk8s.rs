//! MicroK8s, whose `kubelite` has the kubelet built in and takes its flags from a file.

use std::path::PathBuf;

use super::{Distribution, Recipe, snap};
use crate::observe::command::CommandLine;
use crate::observe::version::Source;

pub const MICROK8S: Distribution = Distribution {
    units: &["snap.microk8s.daemon-kubelite.service"],
    recognises: |command| {
        command.is_called(&["kubelite"]) || command.has_argument("microk8s.daemon-kubelite")
    },
    recipe,
};

fn recipe(command: &CommandLine) -> Recipe {
    let named = command.values_of(&["--kubelet-args-file"]).last().map(PathBuf::from);
    let file = named.unwrap_or("/var/snap/microk8s/current/args/kubelet".into());
    Recipe {
        version: vec![Source::Snap("/snap/microk8s/current/meta/snap.yaml".into())],
        ..snap::recipe("microk8s", "microk8s", file)
    }
}
