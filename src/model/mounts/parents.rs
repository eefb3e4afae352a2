//! From mount ids to positions: which mount each one is attached to.

use std::iter::successors;

use super::{Index, Mount};

/// Each mount's parent, if the table has it. Of mounts that share an id, it is the one above the
/// child's mount point.
pub(super) fn parents(mounts: &[Mount]) -> impl Iterator<Item = Option<Index>> {
    const MOST_SHARING_AN_ID: usize = 8;
    let by_id = super::by_id(mounts);
    let mut first = 0;
    mounts.iter().enumerate().map(move |(position, mount)| {
        // Neighbouring lines mostly have one parent, or parents that were mounted in a row.
        first = search_near(&by_id, first, mount.parent_id);
        let namesakes = by_id[first..].iter().take_while(|(id, _)| *id == mount.parent_id);
        namesakes
            .take(MOST_SHARING_AN_ID)
            .map(|&(_, at)| at as usize)
            .find(|&at| at != position && mount.point.is_within(&mounts[at].point))
            .map(Index::at)
    })
}

/// How many of the sorted `ids` are less than `id`. Quick if that is about `guess`.
fn search_near(ids: &[(u32, u32)], guess: usize, id: u32) -> usize {
    const NEAR: usize = 4;
    let (start, end) = (guess.saturating_sub(NEAR), ids.len().min(guess + NEAR));
    let is_less = |entry: &(u32, u32)| entry.0 < id;
    let is_near = ids[..start].last().is_none_or(is_less) && !ids.get(end).is_some_and(is_less);
    if is_near {
        start + ids[start..end].partition_point(is_less)
    } else {
        ids.partition_point(is_less)
    }
}

/// The mounts that are on their parent's own mount point, chained by parent.
pub(super) struct Layers(Vec<Chain>);

#[derive(Clone, Default)]
struct Chain {
    last_child: Option<Index>,
    earlier_sibling: Option<Index>,
}

impl Layers {
    pub fn for_table_of(mounts: usize) -> Self {
        Self(vec![Chain::default(); mounts])
    }

    pub fn add(&mut self, layer: Index, parent: Index) {
        self.0[layer.position()].earlier_sibling =
            self.0[parent.position()].last_child.replace(layer);
    }

    /// The layers whose parent is `parent`, the last added first.
    pub fn on(&self, parent: Index) -> impl Iterator<Item = Index> {
        successors(self.0[parent.position()].last_child, |it| self.0[it.position()].earlier_sibling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_guess_changes_the_answer() {
        let ids: Vec<_> = (0..40).map(|position| (position / 3 * 2, position)).collect();
        for (guess, id) in (0..=ids.len()).flat_map(|guess| (0..30).map(move |id| (guess, id))) {
            let expected = ids.iter().filter(|entry| entry.0 < id).count();
            assert_eq!(search_near(&ids, guess, id), expected, "{id} near {guess}");
        }
    }
}
