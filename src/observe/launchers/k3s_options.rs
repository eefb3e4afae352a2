//! The options of k3s and RKE2, as their `configfilearg.Parser` merges them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use crate::model::kubelet::{config, flags, yaml};
use crate::model::path::BytePath;
use crate::observe::command::CommandLine;
use crate::os::{files, reach};

pub struct Options<'a> {
    command: &'a CommandLine,
    /// `k3s` or `rke2`.
    program: &'a str,
    configured: Map<String, Value>,
    pub files: Vec<PathBuf>,
}

impl<'a> Options<'a> {
    pub fn read(command: &'a CommandLine, program: &'a str) -> Result<Self> {
        let mut options = Self { command, program, configured: Map::new(), files: Vec::new() };
        let named = options
            .variable("config-file")
            .or(command.values_of(&["--config", "-c"]).next().map(Into::into));
        let main = command
            .working_directory
            .join(named.unwrap_or(format!("/etc/rancher/{program}/config.yaml").into()));
        let cannot_read =
            |file: &Path| format!("cannot read {program}'s {}", BytePath::from_path(file));
        let directory = PathBuf::from(OsString::from_iter([main.as_os_str(), ".d".as_ref()]));
        let drop_ins = drop_ins(&directory).with_context(|| cannot_read(&directory))?;
        for file in [main].into_iter().chain(drop_ins) {
            options.apply(&file).with_context(|| cannot_read(&file))?;
        }
        Ok(options)
    }

    /// A key replaces an earlier one, or with `+` at its end is added to it.
    fn apply(&mut self, file: &Path) -> Result<()> {
        let Some(text) = files::if_exists(files::read_small(file))? else {
            return Ok(());
        };
        self.files.push(file.into());
        let keys = match yaml::first_document_if_any(&config::decode(&text)?)? {
            Some(Value::Object(keys)) => keys,
            None | Some(Value::Null) => Map::new(),
            Some(_) => bail!("it is not a mapping of keys to values"),
        };
        for (key, value) in keys {
            let slot = self.configured.entry(key.trim_end_matches('+')).or_insert(Value::Null);
            *slot = if key.ends_with('+') {
                items(slot).chain(items(&value)).cloned().collect()
            } else {
                value
            };
        }
        Ok(())
    }

    /// The option's values from the files, and then from the command line.
    pub fn list(&self, name: &str) -> Vec<OsString> {
        let text =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into).into();
        let configured = self.configured.get(name).into_iter().flat_map(items).map(text);
        let flag = format!("--{name}");
        configured.chain(self.command.values_of(&[&flag]).map(Into::into)).collect()
    }

    pub fn text(&self, name: &str) -> Option<OsString> {
        self.list(name).pop().or_else(|| self.variable(name)).filter(|word| !word.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.command.has_argument(&format!("--{name}"))
            || self
                .text(name)
                .is_some_and(|word| word.to_str().and_then(flags::boolean) == Some(true))
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        self.command
            .variable(&format!("{}_{name}", self.program).to_uppercase().replace('-', "_"))
            .map(Into::into)
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter(|item| !item.is_null())
}

fn drop_ins(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = files::if_exists(reach::read_dir(directory))?.into_iter().flatten();
    let mut found: Vec<_> =
        entries.map(|listed| listed.map(|entry| entry.path())).collect::<Result<_, _>>()?;
    let is_yaml = |file: &PathBuf| {
        file.extension().is_some_and(|extension| {
            extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
        })
    };
    found.retain(|path| is_yaml(path) && !reach::is_dir(path));
    found.sort_unstable();
    Ok(found)
}
