//! Finding what a kubelet's fatal line is about, and where that is written.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::inputs::Inputs;
use crate::facts::blame::{Blame, Place, Setting};
use crate::facts::start::UnusablePath;
use crate::model::kubelet::Complaint;
use crate::model::kubelet::ignored::is_a_name;
use crate::model::path::{BytePath, contains};
use crate::observe::command::{CommandLine, flag_name};
use crate::observe::options::Options;
use crate::observe::unit_files;

const MOST_SETTINGS: usize = 4;

pub fn of(
    inputs: &Inputs,
    line: &str,
    part: Option<Complaint>,
    unusable: Option<UnusablePath>,
) -> Blame {
    let (options, command) = (&inputs.options, inputs.options.command);
    let words: BTreeSet<_> = line
        .split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter))
        .map(plain)
        .collect();
    // A single word, such as `port`, is in many a line that is not about that setting.
    let is_named = |name: &str| {
        words.contains(&plain(name))
            && (name.trim_start_matches('-').contains(|letter: char| !letter.is_ascii_lowercase())
                || line.contains(&format!("--{}", plain(name))))
    };
    let mut settings = match (&unusable, part) {
        (Some(unusable), _) => naming(options, unusable.path.as_path()),
        (None, Some(Complaint::FeatureGate)) => gates(options, |gate| words.contains(&plain(gate))),
        _ => given(options, is_named),
    };
    if settings.is_empty() && unusable.is_none() {
        let stems = part.map(stems_of).unwrap_or_default();
        settings = given(options, |name| stems.iter().any(|stem| plain(name).contains(stem)));
    }
    settings.retain(|setting| is_a_name(&setting.name));
    settings.truncate(MOST_SETTINGS);

    let is_configuration =
        |file: &PathBuf| options.documents.iter().any(|(other, _)| other == file);
    let is_blamed = |file: &&PathBuf| {
        file.to_str().is_some_and(|file| line.contains(file))
            && (settings.is_empty() || !is_configuration(file))
    };
    let files = inputs.settings.iter().filter(is_blamed);
    let has_flags = |line: &[u8]| contains(line, "--");
    let of_flags =
        flag_files(command).filter_map(|file| unit_files::last_with([file].into_iter(), has_flags));
    let configuration = options.documents.iter().map(|(file, _)| BytePath::from_path(file));
    Blame {
        files: files.map(BytePath::from_path).collect(),
        sources: configuration.chain(of_flags).collect(),
        settings,
        unusable,
    }
}

/// Parts of the names of the flags and keys that make up a part of the settings.
fn stems_of(part: Complaint) -> &'static [&'static str] {
    match part {
        Complaint::NodeLabel => &["nodelabels"],
        Complaint::Kubeconfig => &["kubeconfig"],
        Complaint::Authority => &["clientca", "authentication"],
        Complaint::Tls => &["tls"],
        Complaint::Authentication => &["authentication", "authorization"],
        Complaint::Reservations => &["reserved", "managerpolicy"],
        Complaint::Eviction => &["eviction"],
        Complaint::ManagerPolicy => &["managerpolicy", "managerscope"],
        Complaint::CloudProvider => &["cloudprovider"],
        Complaint::CredentialProviders => &["credentialprovider"],
        Complaint::Logging => &["logging", "containerlog"],
        Complaint::AllowedSysctls => &["sysctls"],
        _ => &[],
    }
}

/// The same for `--max-pods` and `maxPods`.
fn plain(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

/// The flags, and the keys at the top of the configuration, whose names `accepts` takes.
fn given(options: &Options, accepts: impl Fn(&str) -> bool) -> Vec<Setting> {
    let flags: BTreeSet<_> =
        options.command.arguments.iter().filter_map(|word| flag_name(word)).collect();
    let flags = flags.into_iter().filter(|name| accepts(name));
    let documents = options.documents.iter().filter_map(|(_, document)| document.as_object());
    let keys: BTreeSet<_> = documents.flat_map(|keys| keys.keys()).collect();
    let keys = keys.into_iter().filter(|key| *key != "apiVersion" && accepts(key));
    (flags.map(|name| Setting { place: place_of(options.command, &name), name }))
        .chain(keys.filter_map(|key| in_a_file(options, &format!("/{key}"), key)))
        .collect()
}

fn gates(options: &Options, accepts: impl Fn(&str) -> bool) -> Vec<Setting> {
    let lists = options
        .command
        .values_of(&["--feature-gates", "--feature_gates"])
        .filter_map(OsStr::to_str);
    let of_flags = lists
        .flat_map(|list| list.split(','))
        .filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
    let of_flags = of_flags.filter(|gate| accepts(gate));
    let of_files =
        options.documents.iter().filter_map(|(_, document)| document["featureGates"].as_object());
    let of_files: BTreeSet<_> =
        of_files.flat_map(|gates| gates.keys()).filter(|gate| accepts(gate)).collect();
    (of_flags.map(|gate| Setting { name: gate.into(), place: place_of(options.command, gate) }))
        .chain(
            of_files
                .into_iter()
                .filter_map(|gate| in_a_file(options, &format!("/featureGates/{gate}"), gate)),
        )
        .collect()
}

/// The flags and keys whose value is `path`.
fn naming(options: &Options, path: &Path) -> Vec<Setting> {
    let mut settings = given(options, |name| {
        options.command.kubelet_path(name).is_some_and(|value| value == path)
    });
    for (file, document) in &options.documents {
        let key = key_with(document, &|value| file.with_file_name(value) == path);
        settings.extend(key.map(|key| Setting {
            name: key.into(),
            place: Place::File(BytePath::from_path(file)),
        }));
    }
    settings
}

fn key_with<'a>(document: &'a Value, accepts: &dyn Fn(&str) -> bool) -> Option<&'a str> {
    document.as_object()?.iter().find_map(|(key, value)| match value.as_str() {
        Some(text) => accepts(text).then_some(key.as_str()),
        None => key_with(value, accepts),
    })
}

fn in_a_file(options: &Options, pointer: &str, name: &str) -> Option<Setting> {
    let (file, _) = options.key(pointer)?;
    Some(Setting { name: name.into(), place: Place::File(BytePath::from_path(file)) })
}

/// Where the command has `name` from, which is a flag or a gate.
fn place_of(command: &CommandLine, name: &str) -> Place {
    let has_it = |text: &[u8]| {
        let text = String::from_utf8_lossy(text).replace('_', "-");
        text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-')
            .any(|word| word == name)
    };
    if command.what_if.more_arguments.iter().any(|word| has_it(word.as_encoded_bytes())) {
        return Place::WhatIf;
    }
    unit_files::last_with(flag_files(command), has_it).map_or(Place::Command, Place::File)
}

/// An EnvironmentFile= overrides the unit's own variables.
fn flag_files(command: &CommandLine) -> impl DoubleEndedIterator<Item = &PathBuf> {
    let of_unit = command.start.iter().flat_map(|unit| &unit.files);
    of_unit
        .filter(|file| !file.ends_with(unit_files::GUARDS_DROP_IN))
        .chain(&command.environment_files)
}
