//! The documents from which a kubelet's settings are merged, and which of them decides a key.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Settings;
use super::flags::{self, Flags};

/// A configuration file, or what a launcher sets, in the shape of one.
#[derive(Clone)]
pub struct Layer {
    pub origin: String,
    pub document: Value,
    /// A launcher wrote it at its last start, or it is a guess at what one will write.
    pub is_stale: bool,
}

/// Later layers win, and flags over all.
#[derive(Default)]
pub struct Inputs {
    pub layers: Vec<Layer>,
    pub flags: Flags,
    /// Keys that no layer has may be set at the next start too.
    pub is_stale_but_for_flags: bool,
}

impl Layer {
    pub fn fresh(origin: impl ToString, document: Value) -> Self {
        Self { origin: origin.to_string(), document, is_stale: false }
    }

    pub fn stale(self) -> Self {
        Self { is_stale: true, ..self }
    }
}

impl Inputs {
    pub fn origin_of(&self, key: &str) -> &str {
        match self.layers_with(key).next() {
            _ if self.flags.overrides.contains_key(key) => "its flags",
            Some(layer) => &layer.origin,
            None => "the kubelet's defaults",
        }
    }

    pub fn resolve(self) -> Result<Settings> {
        let stale_keys = flags::keys().filter(|key| self.is_stale(key)).map(Into::into).collect();
        let documents = self.layers.into_iter().map(|layer| layer.document).collect();
        let settings = Settings::resolve(documents, self.flags)
            .context("the kubelet's settings are invalid")?;
        Ok(Settings { stale_keys, ..settings })
    }

    /// A stale layer that repeats what a fresh one says adds no doubt.
    fn is_stale(&self, key: &str) -> bool {
        let value = |layer: Option<&Layer>| layer.map(|layer| layer.document[key].clone());
        let (winner, fresh) =
            (self.layers_with(key).next(), self.layers_with(key).find(|layer| !layer.is_stale));
        !self.flags.overrides.contains_key(key)
            && !key.starts_with("--")
            && (self.is_stale_but_for_flags || value(winner) != value(fresh))
    }

    /// The strongest first.
    fn layers_with(&self, key: &str) -> impl Iterator<Item = &Layer> {
        self.layers.iter().rev().filter(move |layer| !layer.document[key].is_null())
    }
}
