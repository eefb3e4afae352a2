//! Any flag or key of a kubelet's, and the files that they name. Whatever is wrong with them is
//! for the kubelet to say.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::checkpoints;
use super::command::CommandLine;
use super::config::drop_in_files;
use crate::model::kubelet::{DEFAULT_ROOT_DIR, config, yaml};
use crate::os::{files, reach};

pub struct Options<'a> {
    pub command: &'a CommandLine,
    /// The configuration file, then its drop-ins. One that cannot be read is null.
    pub documents: Vec<(PathBuf, Value)>,
}

impl<'a> Options<'a> {
    pub fn of(command: &'a CommandLine) -> Self {
        let options = Self { command, documents: Vec::new() };
        let drop_ins =
            command.kubelet_path("--config-dir").and_then(|path| drop_in_files(&path).ok());
        let files =
            command.kubelet_path("--config").into_iter().chain(drop_ins.into_iter().flatten());
        let documents = files.map(|file| (file.clone(), options.document(&file))).collect();
        Self { documents, ..options }
    }

    /// The value at the JSON pointer `key`, and the file that decides it.
    pub fn key(&self, key: &str) -> Option<(&Path, &Value)> {
        self.documents
            .iter()
            .rev()
            .find_map(|(file, document)| Some((&**file, document.pointer(key)?)))
    }

    pub fn text(&self, flag: &str, key: &str) -> Option<&str> {
        let text = match self.command.kubelet_flag(flag) {
            Some(value) => value.to_str(),
            None => self.key(key)?.1.as_str(),
        };
        text.filter(|text| !text.is_empty())
    }

    pub fn switch(&self, flag: &str, key: &str) -> Option<bool> {
        self.command.kubelet_switch(flag).or_else(|| self.key(key)?.1.as_bool())
    }

    /// A relative path in a file starts at the file's directory.
    pub fn path(&self, flag: &str, key: &str) -> Option<PathBuf> {
        if self.command.kubelet_flag(flag).is_some() {
            return self.command.kubelet_path(flag);
        }
        let (file, value) = self.key(key)?;
        Some(file.with_file_name(value.as_str().filter(|path| !path.is_empty())?))
    }

    /// The pairs of a flag such as `--feature-gates=A=true,B=false`, or else of the key.
    pub fn entry(&self, flag: &str, key: &str, name: &str) -> Option<String> {
        let pairs =
            self.command.kubelet_flag(flag).and_then(|pairs| pairs.to_str()).unwrap_or_default();
        let pair = pairs
            .rsplit(',')
            .filter_map(|pair| pair.split_once('='))
            .find(|pair| pair.0.trim() == name);
        pair.map(|(_, value)| value.trim().into()).or_else(|| {
            let (_, value) = self.key(&format!("{key}/{name}"))?;
            Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
        })
    }

    pub fn root_dir(&self) -> PathBuf {
        self.command.kubelet_path("--root-dir").unwrap_or(DEFAULT_ROOT_DIR.into())
    }

    /// Its default does not follow the root directory.
    pub fn cert_dir(&self) -> PathBuf {
        self.command.kubelet_path("--cert-dir").unwrap_or(Path::new(DEFAULT_ROOT_DIR).join("pki"))
    }

    pub fn document(&self, file: &Path) -> Value {
        let text =
            self.read(file).and_then(|bytes| config::decode(&bytes).ok()).unwrap_or_default();
        serde_json::from_slice(text.as_bytes())
            .ok()
            .or_else(|| yaml::first_document(&text).ok())
            .unwrap_or_default()
    }

    /// What the kubelet would read at `file`. Opening the lock file would end a kubelet that has
    /// --exit-on-lock-contention.
    pub fn read(&self, file: &Path) -> Option<Vec<u8>> {
        let identity = |path: &Path| {
            let stat = reach::metadata(path).ok().filter(fs::Metadata::is_file)?;
            Some((stat.dev(), stat.ino()))
        };
        let file = self.command.source_of(file);
        let lock = self.command.kubelet_path("--lock-file").and_then(|lock| identity(&lock));
        (Some(identity(&file)?) != lock)
            .then(|| files::read_at_most(file, checkpoints::MAX_BYTES).ok())?
    }
}
