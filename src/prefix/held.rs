//! The blocks that one engine says it holds.
//!
//! An engine's hashes serve only to find a block's parent and to remove it. A block is looked up by
//! our own hash of all the tokens up to its end, so no seed or algorithm has to agree.

use foldhash::HashMap;

/// Places in the cache that differ in their worth, such as GPU and CPU memory. The first is worth 1.
pub const TIERS: usize = 4;

const FETCHED_TOGETHER: usize = 256;

/// Extends the hash of a prefix. How the tokens are divided into blocks makes no difference.
pub(super) fn extend(prefix: u64, tokens: impl IntoIterator<Item = u32>) -> u64 {
    let step = |hash: u64, token| {
        (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    tokens.into_iter().fold(prefix, step)
}

/// A run of blocks that an engine has cached.
pub struct Stored<'a> {
    pub hashes: &'a [u64],
    pub parent: Option<u64>,
    /// Those of all the blocks. Empty for another copy of known ones.
    pub tokens: &'a [u32],
    pub tier: usize,
    pub adapter: Option<&'a str>,
    pub salt: &'a str,
}

struct Block {
    prefix: u64,
    /// Its own hash, if it is a first block.
    parent: u64,
    children: u32,
    /// All 0 for a hole, which is kept until its children have gone.
    copies: [u8; TIERS],
}

impl Block {
    fn is_hole(&self) -> bool {
        self.copies == [0; TIERS]
    }
}

#[derive(Default)]
pub(super) struct Held {
    pub(super) block_tokens: usize,
    blocks: HashMap<u64, Block>,
    by_prefix: HashMap<u64, u64>,
    holes: usize,
    has_lesser_tiers: bool,
    /// Blocks stored since the last sign that the engine holds some that we do not know.
    since_doubt: Option<usize>,
}

impl Held {
    pub(super) fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Blocks of the old size could not be looked up, though the engine may still hold them.
    pub(super) fn resize(&mut self, block_tokens: usize) {
        if !self.blocks.is_empty() {
            self.doubt();
        }
        *self = Self { block_tokens, since_doubt: self.since_doubt, ..Self::default() };
    }

    pub(super) fn doubt(&mut self) {
        self.since_doubt = Some(0);
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.since_doubt.is_some()
    }

    /// Adds at most `room` new blocks. Returns whether it could follow the whole run.
    pub(super) fn store(&mut self, run: &Stored<'_>, seed: u64, room: usize) -> bool {
        self.has_lesser_tiers |= run.tier > 0;
        if run.tokens.is_empty() {
            run.hashes.iter().for_each(|&hash| self.add_copy(hash, run.tier));
            return true;
        }
        let has = |hash| self.blocks.get(hash).is_some_and(|it| it.copies[run.tier] > 0);
        // vLLM can report a prefix that a request reused, and no removal answers that.
        if run.parent.is_none() && run.hashes.len() > 1 && run.hashes.iter().all(has) {
            return true;
        }
        let start = run.parent.map_or(Some(seed), |it| Some(self.blocks.get(&it)?.prefix));
        let Some(mut prefix) = start else { return false };
        let (mut parent, limit) = (run.parent, self.len().saturating_add(room));
        for (&hash, tokens) in run.hashes.iter().zip(run.tokens.chunks(self.block_tokens)) {
            prefix = extend(prefix, tokens.iter().copied());
            if !self.blocks.contains_key(&hash) {
                if self.len() >= limit {
                    return false;
                }
                self.add_hole(hash, parent, prefix);
            }
            self.add_copy(hash, run.tier);
            parent = Some(hash);
        }
        true
    }

    fn add_hole(&mut self, hash: u64, parent: Option<u64>, prefix: u64) {
        if let Some(parent) = parent.and_then(|it| self.blocks.get_mut(&it)) {
            parent.children += 1;
        }
        let parent = parent.unwrap_or(hash);
        self.blocks.insert(hash, Block { prefix, parent, children: 0, copies: [0; TIERS] });
        self.by_prefix.insert(prefix, hash);
        self.holes += 1;
        self.since_doubt = self.since_doubt.map(|count| count + 1);
    }

    fn add_copy(&mut self, hash: u64, tier: usize) {
        let Some(block) = self.blocks.get_mut(&hash) else { return };
        self.holes -= usize::from(block.is_hole());
        block.copies[tier] = block.copies[tier].saturating_add(1);
    }

    pub(super) fn remove_all(&mut self, hashes: &[u64], tier: usize) {
        for run in hashes.chunks(FETCHED_TOGETHER) {
            // A removal waits for memory twice. Looking first lets a run's waits overlap.
            let prefixes: Vec<_> =
                run.iter().filter_map(|it| Some(self.blocks.get(it)?.prefix)).collect();
            std::hint::black_box(
                prefixes.iter().filter(|it| self.by_prefix.contains_key(it)).count(),
            );
            run.iter().for_each(|&hash| self.remove(hash, tier));
        }
    }

    fn remove(&mut self, hash: u64, tier: usize) {
        let Some(block) = self.blocks.get_mut(&hash).filter(|it| it.copies[tier] > 0) else {
            return;
        };
        block.copies[tier] -= 1;
        if block.is_hole() {
            self.holes += 1;
            self.prune(hash);
        }
        // The cache has turned over, so what we missed has been evicted.
        self.since_doubt = self.since_doubt.filter(|&count| count <= self.len());
    }

    /// Drops a hole that leads nowhere, and those that led only to it.
    fn prune(&mut self, mut hash: u64) {
        while let Some(&Block { prefix, parent, .. }) =
            self.blocks.get(&hash).filter(|it| it.is_hole() && it.children == 0)
        {
            self.blocks.remove(&hash);
            self.holes -= 1;
            if self.by_prefix.get(&prefix) == Some(&hash) {
                self.by_prefix.remove(&prefix);
            }
            self.blocks.entry(parent).and_modify(|it| it.children -= 1);
            hash = parent;
        }
        if self.len() < self.blocks.capacity() / 4 {
            self.blocks.shrink_to_fit();
            self.by_prefix.shrink_to_fit();
        }
    }

    /// The worth of its unbroken run of a prompt's `count` blocks, whose hashes `prefix` gives.
    pub(super) fn worth(
        &self,
        count: usize,
        prefix: impl Fn(usize) -> u64,
        weights: &[f64; TIERS],
    ) -> f64 {
        let find = |index| self.by_prefix.get(&prefix(index));
        if count == 0 || find(0).is_none() {
            return 0.0;
        }
        if self.holes > 0 || self.has_lesser_tiers {
            let best = |index| {
                let tiers = self.blocks.get(find(index)?)?.copies.into_iter().zip(weights);
                tiers.filter(|(copies, _)| *copies > 0).map(|(_, &it)| it).reduce(f64::max)
            };
            return (0..count).map_while(best).sum();
        }
        let (mut low, mut high) = (1, count);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if find(middle).is_some() { (middle + 1, high) } else { (low, middle) };
        }
        low as f64
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    const WEIGHTS: [f64; TIERS] = [1.0, 0.5, 0.0, 0.0];

    fn prefixes(seed: u64, tokens: &[u32]) -> Vec<u64> {
        (1..=tokens.len()).map(|length| extend(seed, tokens[..length].iter().copied())).collect()
    }

    #[test]
    fn blocks_that_a_new_size_drops_leave_it_in_doubt() {
        let mut held = Held::default();
        held.resize(1);
        let run =
            Stored { hashes: &[1], parent: None, tokens: &[5], tier: 0, adapter: None, salt: "" };
        assert!(held.store(&run, 7, 1) && !held.is_in_doubt());
        held.resize(2);
        assert!(held.is_in_doubt());
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_count_of_each_block_and_leaves_nothing_behind(
            steps in prop::collection::vec((prop::collection::vec(0..2u32, 1..6), 0..5usize, 0..3usize), 0..80),
        ) {
            let mut held = Held { block_tokens: 1, ..Held::default() };
            let mut model = BTreeMap::<(u64, usize), u32>::new();
            for (prompt, action, tier) in steps {
                let (hashes, tier) = (prefixes(99, &prompt), tier / 2);
                let at = action.min(prompt.len() - 1);
                if action % 2 == 0 {
                    let parent = at.checked_sub(1).map(|it| hashes[it]);
                    let run = Stored { hashes: &hashes[at..=at], parent, tokens: &prompt[at..=at], tier, adapter: None, salt: "" };
                    *model.entry((hashes[at], tier)).or_default() += u32::from(held.store(&run, 7, usize::MAX));
                } else {
                    held.remove(hashes[at], tier);
                    model.entry((hashes[at], tier)).and_modify(|it| *it = it.saturating_sub(1));
                }
                let best = |hash: &u64| (0..2).find(|&tier| model.get(&(*hash, tier)) > Some(&0)).map(|it| WEIGHTS[it]);
                let ours = prefixes(7, &prompt);
                prop_assert_eq!(held.worth(ours.len(), |it| ours[it], &WEIGHTS), hashes.iter().map_while(best).sum::<f64>());
            }
            for ((hash, tier), count) in model {
                (0..count).for_each(|_| held.remove(hash, tier));
            }
            prop_assert_eq!((held.len(), held.by_prefix.len(), held.holes), (0, 0, 0));
        }
    }
}
