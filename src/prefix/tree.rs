//! A radix tree of block hashes, with an LRU order over its runs for each cache.
//!
//! Hashes are chained, so one names its whole prefix and the tree needs no child lists. The cost
//! of a prompt goes by its runs, about two for each turn, and not by its blocks.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::pool::CacheId;

/// With the slack of the tables that hold them.
const RUN_BYTES: usize = 256;
const HOLDER_BYTES: usize = 96;
const BLOCK_BYTES: usize = 8;

/// A run's last hash. A split leaves it on the tail, so it always marks the same place.
pub(super) type RunId = u64;

struct Run {
    parent: Option<RunId>,
    /// The blocks before it.
    depth: u32,
    blocks: Box<[u64]>,
    holders: Vec<Holder>,
}

#[derive(Clone)]
struct Holder {
    cache: CacheId,
    /// Requests that are using it. It can be evicted only when there are none.
    pins: u32,
    /// Whether one of them has ended without failing.
    is_confirmed: bool,
    released: u64,
}

#[derive(Default)]
struct Cache {
    capacity: usize,
    blocks: usize,
    pinned: usize,
    /// Oldest first, and of one request's runs the deepest first, as engines evict.
    idle: BTreeSet<(u64, Reverse<u32>, RunId)>,
}

#[derive(Default)]
pub(super) struct Tree {
    runs: HashMap<RunId, Run>,
    by_first_block: HashMap<u64, RunId>,
    caches: HashMap<CacheId, Cache>,
    releases: u64,
    bytes: usize,
}

fn common_length(run: &[u64], chain: &[u64]) -> usize {
    let (mut low, mut high) = (0, run.len().min(chain.len()));
    // Once chained hashes differ, they always do.
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if run[middle] == chain[middle] { (middle + 1, high) } else { (low, middle) };
    }
    low
}

impl Tree {
    /// The blocks that running requests use in `cache`.
    pub(super) fn pinned(&self, cache: CacheId) -> usize {
        self.caches.get(&cache).map_or(0, |it| it.pinned)
    }

    /// How many of the first blocks of `chain` each cache has, with at least `pins` requests on them.
    pub(super) fn matches(&self, chain: &[u64], pins: u32) -> HashMap<CacheId, u32> {
        let (mut matched, mut at) = (HashMap::default(), 0);
        while let Some(run) = self.run_at(chain, at).and_then(|id| self.runs.get(&id)) {
            let common = common_length(&run.blocks, &chain[at..]);
            if at == 0 {
                matched.extend(run.holders.iter().map(|holder| (holder.cache, 0)));
            }
            for holder in run.holders.iter().filter(|it| it.pins >= pins) {
                if let Some(length) = matched.get_mut(&holder.cache).filter(|it| **it == at as u32)
                {
                    *length += common as u32;
                }
            }
            if common < run.blocks.len() {
                break;
            }
            at += common;
        }
        matched
    }

    fn run_at(&self, chain: &[u64], at: usize) -> Option<RunId> {
        self.by_first_block.get(chain.get(at)?).copied()
    }

    /// Only a collision or a damaged record puts one hash in two places. That could make a cycle.
    fn are_unused(&self, first_block: u64, id: RunId) -> bool {
        !self.by_first_block.contains_key(&first_block) && !self.runs.contains_key(&id)
    }

    /// Puts as much of `chain` as fits in `cache`, in use until it is released from the run returned.
    pub(super) fn pin(
        &mut self,
        cache: CacheId,
        capacity: usize,
        chain: &[u64],
        budget: usize,
    ) -> Option<RunId> {
        let (mut last, mut at) = (None, 0);
        while let Some(id) = self.run_at(chain, at)
            && let Some(run) = self.runs.get(&id).filter(|it| it.parent == last)
            && let common = common_length(&run.blocks, &chain[at..])
            && let Some(head) = self.split(id, common)
        {
            (last, at) = (Some(head), at + common);
        }
        self.pin_path(cache, capacity, last);
        let pinned = self.pinned(cache);
        let new = &chain[at..chain.len().min(at + capacity.saturating_sub(pinned))];
        let needed = RUN_BYTES + HOLDER_BYTES + new.len() * BLOCK_BYTES;
        if let Some((&first, &id)) = new.first().zip(new.last())
            && self.are_unused(first, id)
            && self.make_room(budget.saturating_sub(needed))
        {
            self.add_run(Run {
                parent: last,
                depth: at as u32,
                blocks: new.into(),
                holders: Vec::new(),
            });
            self.pin_run(cache, id);
            last = Some(id);
        }
        self.trim(cache);
        last
    }

    /// Pins the runs that lead to `last`, which another cache may have brought.
    pub(super) fn pin_path(&mut self, cache: CacheId, capacity: usize, last: Option<RunId>) {
        self.caches.entry(cache).or_default().capacity = capacity;
        let mut next = last;
        while let Some(id) = next {
            next = self.pin_run(cache, id);
        }
    }

    /// Returns the run's parent.
    fn pin_run(&mut self, cache: CacheId, id: RunId) -> Option<RunId> {
        let (run, state) = (self.runs.get_mut(&id)?, self.caches.get_mut(&cache)?);
        match run.holders.iter_mut().find(|holder| holder.cache == cache) {
            Some(holder) => {
                if holder.pins == 0 {
                    state.idle.remove(&(holder.released, Reverse(run.depth), id));
                    state.pinned += run.blocks.len();
                }
                holder.pins += 1;
            }
            None => {
                run.holders.push(Holder { cache, pins: 1, is_confirmed: false, released: 0 });
                state.blocks += run.blocks.len();
                state.pinned += run.blocks.len();
                self.bytes += HOLDER_BYTES;
            }
        }
        run.parent
    }

    /// Undoes a pin. What only failed requests have brought is forgotten.
    pub(super) fn release(&mut self, cache: CacheId, last: RunId, succeeded: bool) {
        self.releases += 1;
        let mut next = Some(last);
        while let Some(id) = next
            && let Some((run, state)) = self.runs.get_mut(&id).zip(self.caches.get_mut(&cache))
            && let Some(holder) = run.holders.iter_mut().find(|holder| holder.cache == cache)
        {
            next = run.parent;
            holder.pins -= 1;
            holder.is_confirmed |= succeeded;
            if holder.pins == 0 {
                state.pinned -= run.blocks.len();
                holder.released = self.releases;
                state.idle.insert((holder.released, Reverse(run.depth), id));
                if !holder.is_confirmed {
                    self.evict(cache, id);
                }
            }
        }
        self.trim(cache);
    }

    /// Empties the caches that are gone, as far as their requests allow.
    pub(super) fn retain(&mut self, exists: impl Fn(CacheId) -> bool) {
        let gone: Vec<_> = self.caches.keys().copied().filter(|&cache| !exists(cache)).collect();
        for cache in gone {
            self.caches.entry(cache).or_default().capacity = 0;
            self.trim(cache);
        }
    }

    /// Over all caches.
    pub(super) fn blocks(&self) -> usize {
        self.caches.values().map(|cache| cache.blocks).sum()
    }

    fn trim(&mut self, cache: CacheId) -> Option<()> {
        loop {
            let state = self.caches.get(&cache)?;
            if state.blocks == 0 {
                return self.caches.remove(&cache).map(drop);
            }
            let excess = state.blocks.checked_sub(state.capacity).filter(|&excess| excess > 0)?;
            let &(_, _, id) = state.idle.first()?;
            if let Some(kept @ 1..) = self.runs.get(&id)?.blocks.len().checked_sub(excess) {
                self.split(id, kept);
            }
            self.evict(cache, id)?;
        }
    }

    /// Evicts the oldest runs of any cache. Returns whether that brought the tree within `budget`.
    fn make_room(&mut self, budget: usize) -> bool {
        while self.bytes > budget {
            let fronts =
                self.caches.iter().filter_map(|(id, cache)| Some((*cache.idle.first()?, *id)));
            let oldest = fronts.min_by_key(|(front, _)| *front);
            if oldest.and_then(|((_, _, id), cache)| self.evict(cache, id)).is_none() {
                return false;
            }
        }
        true
    }

    /// Takes an idle run out of a cache, and out of the tree if no other has it.
    fn evict(&mut self, cache: CacheId, id: RunId) -> Option<()> {
        let (run, state) = (self.runs.get_mut(&id)?, self.caches.get_mut(&cache)?);
        let holder = run.holders.swap_remove(run.holders.iter().position(|it| it.cache == cache)?);
        state.idle.remove(&(holder.released, Reverse(run.depth), id));
        state.blocks -= run.blocks.len();
        self.bytes -= HOLDER_BYTES;
        if run.holders.is_empty() {
            let run = self.runs.remove(&id)?;
            self.by_first_block.remove(run.blocks.first()?);
            self.bytes -= RUN_BYTES + run.blocks.len() * BLOCK_BYTES;
        }
        Some(())
    }

    /// Returns the run that now ends after the first `length` blocks of `id`.
    fn split(&mut self, id: RunId, length: usize) -> Option<RunId> {
        let blocks = &self.runs.get(&id)?.blocks;
        let Some(&next) = blocks.get(length) else { return Some(id) };
        let head_id = blocks[..length].last().copied().filter(|&it| self.are_unused(next, it))?;
        let tail = self.runs.get_mut(&id)?;
        let (front, back) = tail.blocks.split_at(length);
        let head = Run { blocks: front.into(), holders: tail.holders.clone(), ..*tail };
        self.by_first_block.insert(back[0], id);
        (tail.parent, tail.depth, tail.blocks) =
            (Some(head_id), head.depth + length as u32, back.into());
        for holder in head.holders.iter().filter(|holder| holder.pins == 0) {
            let idle = &mut self.caches.get_mut(&holder.cache)?.idle;
            idle.remove(&(holder.released, Reverse(head.depth), id));
            idle.insert((holder.released, Reverse(head.depth), head_id));
            idle.insert((holder.released, Reverse(tail.depth), id));
        }
        self.bytes -= length * BLOCK_BYTES;
        self.add_run(head);
        Some(head_id)
    }

    fn add_run(&mut self, run: Run) {
        let (Some(&first), Some(&last)) = (run.blocks.first(), run.blocks.last()) else { return };
        self.bytes += RUN_BYTES + run.holders.len() * HOLDER_BYTES + run.blocks.len() * BLOCK_BYTES;
        self.by_first_block.insert(first, last);
        self.runs.insert(last, run);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pool::fixtures::pool;

    fn caches(count: u16) -> Vec<CacheId> {
        pool(count).members().endpoints().iter().map(|it| it.cache_id()).collect()
    }

    fn chain(symbols: &[u8]) -> Vec<u64> {
        (1..=symbols.len()).map(|length| xxhash_rust::xxh3::xxh3_64(&symbols[..length])).collect()
    }

    fn serve(tree: &mut Tree, cache: CacheId, capacity: usize, prompt: &[u8], succeeded: bool) {
        if let Some(last) = tree.pin(cache, capacity, &chain(prompt), usize::MAX) {
            tree.release(cache, last, succeeded);
        }
    }

    #[test]
    fn a_failed_request_takes_back_only_what_it_brought() {
        let (mut tree, cache) = (Tree::default(), caches(1)[0]);
        serve(&mut tree, cache, 99, b"abc", true);
        let twins = [(); 2].map(|()| tree.pin(cache, 99, &chain(b"abxyz"), usize::MAX).unwrap());
        tree.release(cache, twins[0], false);
        assert_eq!(tree.matches(&chain(b"abxyz"), 0)[&cache], 5);
        tree.release(cache, twins[1], false);
        assert_eq!(tree.matches(&chain(b"abxyz"), 0)[&cache], 2);
        assert_eq!(tree.blocks(), 3);
    }

    #[test]
    fn endless_prompts_stay_within_the_budget_and_the_newest_stay() {
        let (mut tree, caches) = (Tree::default(), caches(100));
        for (number, &cache) in (0..20_000u32).zip(caches.iter().cycle()) {
            let chain = chain(&number.to_le_bytes().repeat(8));
            let last = tree.pin(cache, usize::MAX / 2, &chain, 1 << 20).unwrap();
            tree.release(cache, last, true);
            assert!(tree.bytes < (1 << 20) + 10_000);
            assert_eq!(tree.matches(&chain, 0)[&cache], 32);
        }
    }

    proptest! {
        #[test]
        fn hashes_that_are_not_chained_leave_nothing_behind(
            chains in prop::collection::vec((prop::collection::vec(0..6u64, 0..6), 1..9usize, any::<bool>()), 0..12),
        ) {
            let (mut tree, mut running) = (Tree::default(), Vec::new());
            let cache = crate::pool::fixtures::endpoint(&crate::pool::fixtures::pool(1), 1).cache_id();
            for (chain, capacity, ends_at_once) in chains {
                let end = tree.pin(cache, capacity, &chain, usize::MAX);
                match end.filter(|_| ends_at_once) {
                    Some(end) => tree.release(cache, end, true),
                    None => running.extend(end),
                }
            }
            running.into_iter().for_each(|end| tree.release(cache, end, false));
            tree.retain(|_| false);
            prop_assert_eq!((tree.bytes, tree.runs.len(), tree.by_first_block.len()), (0, 0, 0));
        }

        #[test]
        fn the_tree_agrees_with_an_lru_of_single_blocks(
            requests in prop::collection::vec((0..3usize, prop::collection::vec(0..2u8, 1..8)), 0..60),
        ) {
            const CAPACITY: usize = 12;
            let (mut tree, caches) = (Tree::default(), caches(3));
            let mut models = [(); 3].map(|()| Vec::new());
            for (pod, prompt) in requests {
                let chain = chain(&prompt);
                let matches = tree.matches(&chain, 0);
                for (cache, model) in caches.iter().zip(&models) {
                    let expected = chain.iter().take_while(|block| model.contains(*block)).count();
                    prop_assert_eq!(matches.get(cache).copied().unwrap_or(0) as usize, expected);
                }
                serve(&mut tree, caches[pod], CAPACITY, &prompt, true);
                models[pod].retain(|block| !chain.contains(block));
                models[pod].splice(..0, chain);
                models[pod].truncate(CAPACITY);
            }
        }

        #[test]
        fn any_order_of_pins_and_releases_leaves_nothing_behind(
            steps in prop::collection::vec((0..3usize, prop::collection::vec(0..2u8, 1..8), any::<Option<(usize, bool)>>()), 0..60),
            budget in 0..8000usize,
        ) {
            let (mut tree, caches, mut pinned) = (Tree::default(), caches(3), Vec::new());
            for (pod, prompt, release) in steps {
                pinned.extend(tree.pin(caches[pod], 9, &chain(&prompt), budget).map(|last| (caches[pod], last)));
                if let Some((index, succeeded)) = release.filter(|_| !pinned.is_empty()) {
                    let (cache, last) = pinned.swap_remove(index % pinned.len());
                    tree.release(cache, last, succeeded);
                }
            }
            tree.retain(|_| false);
            pinned.into_iter().for_each(|(cache, last)| tree.release(cache, last, true));
            prop_assert_eq!((tree.bytes, tree.runs.len(), tree.by_first_block.len(), tree.caches.len()), (0, 0, 0, 0));
        }
    }
}
