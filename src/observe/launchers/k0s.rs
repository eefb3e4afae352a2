//! k0s, which unpacks a kubelet and supervises it. This models its `Kubelet.Start`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use super::{Distribution, Recipe};
use crate::model::kubelet::config::parse;
use crate::model::kubelet::layers::{Inputs, Layer};
use crate::observe::command::CommandLine;
use crate::observe::config;
use crate::observe::version::Source;

pub const K0S: Distribution = Distribution {
    units: &["k0sworker.service", "k0scontroller.service"],
    recognises: |command| command.is_called(&["k0s"]),
    recipe,
};

fn recipe(command: &CommandLine) -> Recipe {
    let data = command
        .working_directory
        .join(value(command, "--data-dir").unwrap_or("/var/lib/k0s".into()));
    Recipe {
        version: Source::in_launcher(command.file(), "+k0s", Some(data.join("bin/kubelet"))),
        has_own_runtime: value(command, "--cri-socket").is_none(),
        data_dir: Some(data.clone()),
        has_no_kubelet: is_only_a_controller(command),
        ..Recipe::new("k0s", inputs(command, &data))
    }
}

fn is_only_a_controller(command: &CommandLine) -> bool {
    let is_on =
        |flag: &str| command.has_argument(flag) || command.has_argument(&format!("{flag}=true"));
    command.has_argument("controller") && !is_on("--enable-worker") && !is_on("--single")
}

fn inputs(command: &CommandLine, data: &Path) -> Result<Inputs> {
    if is_only_a_controller(command) {
        bail!("this k0s controller runs no kubelet");
    }
    let root_dir = value(command, "--kubelet-root-dir")
        .map_or(data.join("kubelet"), |word| command.working_directory.join(word));
    // Its value is `remote:ENDPOINT`.
    let socket = value(command, "--cri-socket")
        .and_then(|word| Some(word.to_str()?.split_once(':')?.1.into()));
    let endpoint = socket.unwrap_or(OsString::from("unix:///run/k0s/containerd.sock"));
    let mut arguments =
        vec!["--root-dir".into(), root_dir.into(), "--container-runtime-endpoint".into(), endpoint];
    let extra = value(command, "--kubelet-extra-args").unwrap_or_default();
    arguments.extend(
        extra.as_bytes().split(|&byte| byte == b' ').map(|flag| OsStr::from_bytes(flag).into()),
    );

    let mut inputs = config::inputs(&arguments, &command.working_directory)?;
    if inputs.flags.config.is_none() {
        // It comes from the cluster's worker profile, at each start. Older releases had the second.
        let written = ["/run/k0s/kubelet/config.yaml".into(), data.join("kubelet-config.yaml")];
        let layer = match written.iter().find(|file| config::exists(file).unwrap_or(true)) {
            Some(file) => config::layer(file, parse)?,
            // After a reboot /run has none.
            None => Layer::fresh("k0s's defaults", json!({"failSwapOn": false})),
        };
        inputs.layers.insert(0, layer.stale());
        inputs.is_stale_but_for_flags = true;
    }
    Ok(inputs)
}

fn value(command: &CommandLine, flag: &str) -> Option<OsString> {
    command.values_of(&[flag]).last().filter(|value| !value.is_empty()).map(Into::into)
}
