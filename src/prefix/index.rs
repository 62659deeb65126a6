//! Remembers where prompts were sent, as a guess at what each engine has cached. Where engines
//! say what they have, that overrules it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::blocks::MIN_BLOCK_TOKENS;
use super::tokens::TOKEN_BYTES;
use super::tree::Tree;
use super::{Blocks, Exact, Matches, Tokens};
use crate::pool::{CacheId, Endpoint, Members};

/// The pods that each look-up checks for a restart, so that its cost does not grow with the pool.
const CHECKED_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizing {
    /// Whether engines' metrics overrule the block size and the capacity.
    pub follows_engines: bool,
    pub block_tokens: u32,
    /// How much of a request is matched.
    pub max_tokens: usize,
    pub blocks_per_pod: usize,
    pub budget_bytes: usize,
}

pub struct Index {
    pub sizing: Sizing,
    block_tokens: AtomicU32,
    pub(super) tree: Arc<Mutex<(Tree, Tidied)>>,
    exact: Option<Arc<Exact>>,
}

/// The membership that the tree was last tidied for.
#[derive(Default)]
pub(super) struct Tidied {
    version: u64,
    /// In the members' order.
    caches: Vec<CacheId>,
    next_to_check: usize,
}

impl Tidied {
    /// Whether pods have come or gone since, or one of the next few has restarted.
    fn is_behind(&mut self, members: &Members) -> bool {
        if self.version != members.version {
            return self.version < members.version;
        }
        let start = self.next_to_check;
        let end = self.caches.len().min(start + CHECKED_AT_ONCE);
        self.next_to_check = if end < self.caches.len() { end } else { 0 };
        let mut pairs = members.endpoints().iter().zip(&self.caches).take(end).skip(start);
        pairs.any(|(endpoint, cache)| endpoint.cache_id() != *cache)
    }
}

impl Index {
    pub fn new(sizing: Sizing) -> Self {
        let block_tokens = sizing.block_tokens.max(MIN_BLOCK_TOKENS).into();
        Self { sizing, block_tokens, tree: Arc::default(), exact: None }
    }

    pub fn beside(self, exact: Arc<Exact>) -> Self {
        Self { exact: Some(exact), ..self }
    }

    /// This index's sizing over what `old` knows.
    pub fn succeeding(&self, old: &Self) -> Self {
        let is_tuned =
            self.sizing.follows_engines && old.sizing.block_tokens == self.sizing.block_tokens;
        let block_tokens = if is_tuned { old } else { self }.block_tokens.load(Relaxed).into();
        Self { sizing: self.sizing, block_tokens, tree: old.tree.clone(), exact: old.exact.clone() }
    }

    /// A new size matches nothing that is held, so the last one stands while any pod reports it, or
    /// none reports another. Then the most common takes over.
    fn tune(&self, members: &Members) -> u32 {
        let last = self.block_tokens.load(Relaxed);
        if !self.sizing.follows_engines {
            return last;
        }
        let mut counts = HashMap::<u32, usize>::default();
        for size in members.endpoints().iter().filter_map(|it| it.reading().as_ref()?.block_tokens)
        {
            match size.max(MIN_BLOCK_TOKENS) {
                size if size == last => return last,
                size => *counts.entry(size).or_default() += 1,
            }
        }
        let common = counts.into_iter().max_by_key(|&(size, count)| (count, Reverse(size)));
        let Some((size, _)) = common else { return last };
        self.block_tokens.store(size, Relaxed);
        size
    }

    /// Prompts match only if their `model` and `salt` do.
    pub fn hash(&self, tokens: &Tokens, model: &str, salt: &[u8], members: &Members) -> Blocks {
        let real =
            self.exact.as_ref().filter(|_| tokens.are_real).map(|it| it.hash(tokens, model, salt));
        // The guess has to match a later request whose rendering fails.
        let tokens = tokens.estimate.as_deref().filter(|_| real.is_some()).unwrap_or(tokens);
        let block_tokens = self.tune(members);
        let seed = xxh3_64_with_seed(salt, xxh3_64(model.as_bytes()));
        let mut room = self.sizing.max_tokens.saturating_mul(TOKEN_BYTES);
        let chain = |prompt: &[u8]| {
            let kept = &prompt[..prompt.len().min(room)];
            room -= kept.len();
            let link = |previous: &mut u64, block| {
                *previous = xxh3_64_with_seed(&xxh3_64(block).to_le_bytes(), *previous);
                Some(*previous)
            };
            let blocks = kept.chunks(block_tokens as usize * TOKEN_BYTES);
            let mut chain = Vec::with_capacity(blocks.len());
            chain.extend(blocks.scan(seed, link));
            chain
        };
        Blocks { block_tokens, chains: tokens.prompts().map(chain).collect(), real }
    }

    pub fn look_up(&self, blocks: &Blocks, members: &Members) -> Matches {
        let guess = self.guess(blocks, members);
        let Some((exact, real)) = self.exact.as_ref().zip(blocks.real.as_ref()) else {
            return guess;
        };
        let running = if exact.speculates { self.shared(blocks, 1) } else { Matches::default() };
        let total_blocks = real.len() as u32;
        let scaled = |matches: &Matches, pod| (matches.ratio(pod) * f64::from(total_blocks)) as u32;
        let by_cache = exact.look_up(real, members).filter_map(|(pod, known)| {
            let count = known.unwrap_or_else(|| scaled(&guess, pod)).max(scaled(&running, pod));
            (count > 0).then(|| (pod.cache_id(), count))
        });
        Matches { block_tokens: real.stride as u32, total_blocks, by_cache: by_cache.collect() }
    }

    fn guess(&self, blocks: &Blocks, members: &Members) -> Matches {
        let (tree, tidied) = &mut *self.tree.lock();
        if tidied.is_behind(members) {
            tidied.version = members.version;
            tidied.caches = members.endpoints().iter().map(|it| it.cache_id()).collect();
            let caches: HashSet<_> = tidied.caches.iter().collect();
            tree.retain(|cache| caches.contains(&cache));
        }
        Matches::find(tree, blocks, 0)
    }

    /// Matches only the blocks that at least `users` running requests have.
    pub fn shared(&self, blocks: &Blocks, users: u32) -> Matches {
        Matches::find(&self.tree.lock().0, blocks, users)
    }

    /// Sets the tokens that running requests would use on each of `pods`, if this one joined them.
    pub fn in_use_with(&self, blocks: &Blocks, pods: &[&Endpoint], tokens: &mut [u64]) {
        let tree = &self.tree.lock().0;
        let shared = Matches::find(tree, blocks, 1);
        for (tokens, pod) in tokens.iter_mut().zip(pods) {
            let added = shared.total_blocks - shared.blocks(pod);
            *tokens = (tree.pinned(pod.cache_id()) as u64 + u64::from(added))
                * u64::from(blocks.block_tokens);
        }
    }

    pub(super) fn capacity(&self, endpoint: &Endpoint, block_tokens: u32) -> usize {
        let reading = endpoint.reading();
        let tokens =
            reading.as_ref().filter(|_| self.sizing.follows_engines).and_then(|it| it.cache_tokens);
        let blocks = tokens.map(|tokens| (tokens / u64::from(block_tokens)) as usize);
        blocks.unwrap_or(self.sizing.blocks_per_pod).min(u32::MAX as usize)
    }

    /// Blocks held, over all pods.
    pub fn size(&self) -> usize {
        self.exact.as_ref().map_or_else(|| self.tree.lock().0.blocks(), |it| it.size())
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::Reading;
    use crate::pool::fixtures::{endpoint, pool, spec};
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn the_block_size_changes_only_when_no_pod_reports_it() {
        let scheduler = scheduler(&pool(3), "{type: prefix-cache-scorer}");
        let (pool, index) = (&scheduler.pool, &scheduler.plan.prefix_producers[0].index);
        let report = |port, size| {
            endpoint(pool, port).record(Reading { block_tokens: Some(size), ..Default::default() });
        };
        let size_with = |ports: &[u16]| {
            pool.replace(ports.iter().copied().map(spec).collect());
            index.tune(&pool.members())
        };
        assert_eq!(size_with(&[1, 2, 3]), 64);
        [(1, 256), (2, 128), (3, 128)].into_iter().for_each(|(port, size)| report(port, size));
        assert_eq!(size_with(&[1, 2, 3]), 128);
        drop(scheduler.send_to(2, "abcd"));
        assert_eq!(size_with(&[4, 1, 2]), 128);
        assert_eq!(scheduler.scores_for("abcd"), [0.0, 0.0, 1.0]);
        assert_eq!(size_with(&[4]), 128);
        report(4, 16);
        assert_eq!(size_with(&[4]), 64);
    }

    #[test]
    fn a_restarted_engines_entries_are_freed() {
        for (pods, look_ups) in [(2, 1), (40, 3)] {
            let scheduler = scheduler(&pool(pods), "{type: prefix-cache-scorer}");
            drop([scheduler.send_to(1, "a"), scheduler.send_to(pods, "bc")]);
            endpoint(&scheduler.pool, pods).forget_cache();
            (0..look_ups).for_each(|_| drop(scheduler.prompt("x")));
            assert_eq!(scheduler.plan.prefix_producers[0].index.size(), 1);
        }
    }
}
