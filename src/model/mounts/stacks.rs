//! Piles in which the same thing is mounted again and again.

use std::collections::BTreeMap;

use super::{Index, Tree};
use crate::model::path::BytePath;

/// What a layer shows: a device and a directory on it.
pub type Source<'a> = ((u32, u32), &'a BytePath);

/// A pile in which one source has too many layers.
pub struct Stack {
    pub top: Index,
    /// One of the repeated layers.
    pub layer: Index,
    pub repeats: usize,
    pub depth: usize,
}

impl<'a> Tree<'a> {
    pub fn source(&self, layer: Index) -> Source<'a> {
        (self[layer].device, &self.get(layer).root)
    }

    /// One for each source that has `threshold` layers or more, from `top` down.
    pub fn stacks(&self, top: Index, threshold: usize) -> Vec<Stack> {
        let depth = self.downwards(top).count();
        if depth < threshold {
            return Vec::new();
        }
        let mut by_source = BTreeMap::new();
        let layers: Vec<_> = self.downwards(top).collect();
        for run in layers.chunk_by(|&one, &other| self[one].shows_same(&self[other])) {
            let stack = Stack { top, layer: run[0], repeats: 0, depth };
            by_source.entry(self.source(run[0])).or_insert(stack).repeats += run.len();
        }
        by_source.into_values().filter(|stack| stack.repeats >= threshold).collect()
    }
}
