//! How long the mount points in one place are, so that a lookup hashes few of its steps.

/// A set that may claim lengths which were never put in, and never denies one that was.
#[derive(Clone, Copy)]
pub(super) struct Lengths {
    /// One bit for each length, modulo 64.
    bits: u64,
    shortest: usize,
}

impl Default for Lengths {
    fn default() -> Self {
        Self { bits: 0, shortest: usize::MAX }
    }
}

impl Lengths {
    pub fn insert(&mut self, length: usize) {
        *self = self.union(Self { bits: 1 << (length % 64), shortest: length });
    }

    pub fn union(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, shortest: self.shortest.min(other.shortest) }
    }

    pub fn may_have(self, length: usize) -> bool {
        length >= self.shortest && self.bits >> (length % 64) & 1 == 1
    }

    /// The first length past `done` at which a component of `path` ends, and a mount point may.
    pub fn next_step(self, path: &[u8], done: usize) -> Option<usize> {
        let mut end = self.shortest.max(done + 1);
        while end <= path.len() {
            end += self.bits.rotate_right(end as u32).trailing_zeros() as usize;
            if end == path.len() || path.get(end) == Some(&b'/') {
                return Some(end);
            }
            end += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;

    #[test]
    fn the_steps_are_the_component_ends_that_it_may_have() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let path: Vec<_> =
                (0..random.usize(..200)).map(|_| b"/abc"[random.usize(..4)]).collect();
            let inserted: Vec<_> = (0..random.usize(..20)).map(|_| random.usize(1..200)).collect();
            let mut lengths = Lengths::default();
            inserted.iter().for_each(|&length| lengths.insert(length));
            assert!(inserted.iter().all(|&length| lengths.may_have(length)));

            let ends = (1..=path.len()).filter(|&end| path.get(end).is_none_or(|&it| it == b'/'));
            let steps = successors(Some(0), |&done| lengths.next_step(&path, done)).skip(1);
            assert!(steps.eq(ends.filter(|&end| lengths.may_have(end))));
        }
    }

    #[test]
    fn it_denies_most_other_lengths() {
        let mut lengths = Lengths::default();
        lengths.insert(70);
        assert!((0..150).filter(|&it| lengths.may_have(it)).eq([70, 134]));
    }
}
