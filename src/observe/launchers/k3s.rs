//! k3s, which has the kubelet built in, and RKE2, which starts one with the same code. This models
//! their `kubeletArgsAndConfig` and `extractConfigArgs`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;

use super::k3s_options::Options;
use super::{Distribution, Recipe};
use crate::model::cgroups::names::Driver;
use crate::model::kubelet::config::parse_drop_in;
use crate::model::kubelet::flags::Flags;
use crate::model::kubelet::layers::{Inputs, Layer};
use crate::model::path::BytePath;
use crate::observe::command::CommandLine;
use crate::observe::version::Source;
use crate::observe::{config, runtime};
use crate::os::deadline::Deadline;

pub const K3S: Distribution = Distribution {
    units: &["k3s.service", "k3s-agent.service"],
    recognises: |command| command.is_called(&["k3s", "k3s-server", "k3s-agent"]),
    recipe: |command| recipe(command, "k3s"),
};

pub const RKE2: Distribution = Distribution {
    units: &["rke2-server.service", "rke2-agent.service"],
    recognises: |command| command.is_called(&["rke2"]),
    recipe: |command| recipe(command, "rke2"),
};

fn recipe(command: &CommandLine, program: &'static str) -> Recipe {
    let options = match Options::read(command, program) {
        Ok(options) => options,
        Err(why) => return Recipe::new(program, Err(why)),
    };
    let data = options.text("data-dir").or(command.values_of(&["-d"]).last().map(Into::into));
    let data = command
        .working_directory
        .join(data.unwrap_or(format!("/var/lib/rancher/{program}").into()));
    let version = match program {
        "k3s" => Source::in_launcher(command.file(), "+k3s", None),
        _ => {
            let kubelet =
                options.text("kubelet-path").map_or(data.join("bin/kubelet"), PathBuf::from);
            Source::in_launcher(command.file(), "+rke2", Some(kubelet))
        }
    };
    Recipe {
        version,
        has_own_runtime: options.text("container-runtime-endpoint").is_none(),
        has_no_kubelet: options.is_on("disable-agent") || options.is_on("rootless"),
        flag_files: options.files.clone(),
        data_dir: Some(data.clone()),
        ..Recipe::new(program, inputs(command, &options, program, &data))
    }
}

fn inputs(command: &CommandLine, options: &Options, program: &str, data: &Path) -> Result<Inputs> {
    if options.is_on("disable-agent") {
        bail!("{program} runs no kubelet here: it has --disable-agent");
    } else if options.is_on("rootless") {
        bail!("a rootless {program} has cgroups and mounts of its own");
    }
    let mut flags =
        config::flags(&options.list("kubelet-arg").iter().map(as_flag).collect::<Vec<_>>())?;
    if let Some(name) = options.text("node-name") {
        flags.overrides.entry("--hostname-override").or_insert(name.to_string_lossy().into());
    }
    let named_endpoint =
        options.text("container-runtime-endpoint").map(|word| word.to_string_lossy().into_owned());
    let docker = options.is_on("docker").then(|| "/run/k3s/cri-dockerd/cri-dockerd.sock".into());
    // It chooses systemd for its own containerd, when systemd has started it, and follows Docker.
    let is_systemds = command.unit.is_some() || command.variable("INVOCATION_ID").is_some();
    let driver = match (&docker, &named_endpoint) {
        (Some(_), _) => {
            runtime::driver_of_docker(&BytePath::new("/var/run/docker.sock"), Deadline::NEVER)
                .ok()
                .flatten()
        }
        (None, None) if is_systemds => Some(Driver::Systemd),
        _ => None,
    };
    let driver = driver.unwrap_or(Driver::Cgroupfs).to_string();

    let origin = format!("{program}'s defaults");
    let mut layers = vec![
        Layer::fresh(
            &origin,
            json!({"failSwapOn": false, "containerRuntimeEndpoint": "unix:///run/k3s/containerd/containerd.sock"}),
        ),
        Layer::fresh(&origin, json!({"cgroupDriver": driver})).stale(),
    ];
    let mut chosen = json!({"protectKernelDefaults": options.is_on("protect-kernel-defaults") || has_cis_profile(command, options)});
    if let Some(endpoint) = named_endpoint.or(docker) {
        chosen["containerRuntimeEndpoint"] = endpoint.into();
    }
    let directory = data.join("agent/etc/kubelet.conf.d");
    let written = directory.join(format!("00-{program}-defaults.conf"));
    let is_written = config::exists(&written)?;
    if is_written {
        layers.push(config::layer(&written, parse_drop_in)?.stale());
    }
    layers.push(Layer::fresh(format!("{program}'s options"), chosen));
    let own_choices = layers.clone();
    for (_, file) in drop_ins(&directory, &flags, &command.working_directory)?
        .iter()
        .filter(|file| file.0 != written)
    {
        layers.push(config::layer(file, parse_drop_in)?);
    }
    // Before 1.32 it writes no file and passes its choices as flags, which beat the operator's files.
    if !is_written {
        let has_run = config::exists(&data.join("agent"))?;
        layers.extend(
            own_choices.into_iter().map(|layer| if has_run { layer } else { layer.stale() }),
        );
    }
    Ok(Inputs { layers, flags, is_stale_but_for_flags: command.is_a_title })
}

/// RKE2's other profile, `etcd`, leaves the kubelet alone.
fn has_cis_profile(command: &CommandLine, options: &Options) -> bool {
    let profile =
        options.list("profile").pop().or(command.variable("RKE2_CIS_PROFILE").map(Into::into));
    profile.is_some_and(|name| name.as_bytes().starts_with(b"cis"))
}

/// `KEY=VALUE` with or without dashes. `KEY+=` and `KEY-=` add to a list, and a bare key is true.
fn as_flag(argument: &OsString) -> OsString {
    let mut halves = argument.as_bytes().splitn(2, |&byte| byte == b'=');
    let key = halves.next().unwrap_or_default();
    let key = key.strip_prefix(b"--").unwrap_or(key);
    let key = key.strip_suffix(b"+").or(key.strip_suffix(b"-")).unwrap_or(key);
    OsString::from_vec([b"--", key, b"=", halves.next().unwrap_or(b"true")].concat())
}

/// In order, each path in `directory` with the file that it will hold: at its start the launcher
/// copies there what `--config` and `--config-dir` name.
fn drop_ins(
    directory: &Path,
    flags: &Flags,
    working_directory: &Path,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let outside = |path: &Option<PathBuf>| {
        Some(working_directory.join(path.as_ref()?)).filter(|path| !path.starts_with(directory))
    };
    let mut files: Vec<_> = outside(&flags.config)
        .map(|path| (directory.join("10-cli-config.conf"), path))
        .into_iter()
        .collect();
    if let Some(source) = outside(&flags.config_dir) {
        let copy_of = |file: &Path| {
            directory.join("20-cli-config-dir").join(file.strip_prefix(&source).unwrap_or(file))
        };
        files
            .extend(config::drop_in_files(&source)?.into_iter().map(|path| (copy_of(&path), path)));
    }
    if config::exists(directory)? {
        files
            .extend(config::drop_in_files(directory)?.into_iter().map(|path| (path.clone(), path)));
    }
    files.sort_by(|one, other| one.0.cmp(&other.0));
    files.dedup_by(|one, other| one.0 == other.0);
    Ok(files)
}
