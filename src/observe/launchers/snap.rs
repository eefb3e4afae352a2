//! The args file of a snap, as `ReadArgsFromFile` of MicroK8s reads it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Recipe;
use crate::model::kubelet::config::decode;
use crate::observe::config;
use crate::os::files;

pub fn recipe(launcher: &'static str, snap: &str, file: PathBuf) -> Recipe {
    let read = || decode(&files::read_small(&file)?);
    let text = read().with_context(|| config::cannot_read(&file));
    let inputs = text.and_then(|text| config::inputs(&arguments(&text, snap), Path::new("/")));
    Recipe { flag_files: vec![file], ..Recipe::new(launcher, inputs) }
}

fn arguments(text: &str, snap: &str) -> Vec<OsString> {
    // The shortest name comes last, since the others start with it.
    let variables = [
        ("SNAP_DATA", format!("/var/snap/{snap}/current")),
        ("SNAP_COMMON", format!("/var/snap/{snap}/common")),
        ("SNAP", format!("/snap/{snap}/current")),
    ];
    let expand = |word: &str| {
        variables.iter().fold(word.replace(['"', '\''], ""), |word, (name, value)| {
            word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
        })
    };
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(str::split_whitespace).map(|word| expand(word).into()).collect()
}
