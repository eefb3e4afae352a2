//! Piles in which the same thing is mounted again and again.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Index, Tree};
use crate::model::path::BytePath;

/// What a layer shows: a device and a directory on it.
pub type Source<'a> = ((u32, u32), &'a BytePath);

/// The layers of one pile that have one source.
pub struct Stack {
    /// Two or more layers, from the top down.
    pub layers: Vec<Index>,
    /// The number of all the mounts on that mount point.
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
        self.downwards(top).map(|mount| self[mount].source()).collect::<HashSet<_>>().len()
    }

    /// The stacks in the pile under `top`.
    pub fn stacks(&self, top: Index) -> Vec<Stack> {
        if self.below(top).is_none() {
            return Vec::new();
        }
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        self.downwards(top)
            .for_each(|mount| by_source.entry(self[mount].source()).or_default().push(mount));
        let depth = by_source.values().map(Vec::len).sum();
        let repeated = by_source.into_values().filter(|layers| layers.len() > 1);
        repeated.map(|layers| Stack { layers, depth }).collect()
    }
}
