//! Piles in which the same thing is mounted again and again.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Index, Tree};
use crate::model::path::BytePath;

/// What a layer shows: a device and a directory on it.
pub type Source<'a> = ((u32, u32), &'a BytePath);

/// The layers of one pile that have one source.
pub struct Stack {
    /// From the top down. There are two or more.
    pub layers: Vec<Index>,
    /// Of the whole pile.
    pub depth: usize,
}

impl Stack {
    pub fn highest(&self) -> Index {
        self.layers[0]
    }
}

impl Tree<'_> {
    /// How many different things are mounted in the pile under `top`.
    pub fn count_sources(&self, top: Index) -> usize {
        self.downwards(top).map(|it| self[it].source()).collect::<HashSet<_>>().len()
    }

    /// The stacks in the pile under `top`.
    pub fn stacks(&self, top: Index) -> Vec<Stack> {
        if self.below(top).is_none() {
            return Vec::new();
        }
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        self.downwards(top).for_each(|it| by_source.entry(self[it].source()).or_default().push(it));
        let depth = by_source.values().map(Vec::len).sum();
        let repeated = by_source.into_values().filter(|layers| layers.len() > 1);
        repeated.map(|layers| Stack { layers, depth }).collect()
    }
}
