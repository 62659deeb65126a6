//! What each engine has cached, by its own account.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Tokens;
use super::held::{Held, Stored, TIERS, extend};
use super::tokens::TOKEN_BYTES;
use crate::pool::{Endpoint, EndpointId, Members};

/// With the worst slack of the tables that hold it. About half of this is usual.
const BLOCK_BYTES: usize = 230;
const MAX_ADAPTERS: usize = 100_000;
/// The stride until an engine has told its block size.
const USUAL_BLOCK_TOKENS: usize = 16;

pub struct Exact {
    weights: [f64; TIERS],
    max_blocks: usize,
    /// Whether a running request's prompt counts as cached before its events come.
    pub(super) speculates: bool,
    blocks: AtomicUsize,
    /// Divides every engine's block size. 0 until one is known.
    stride: AtomicUsize,
    pods: RwLock<HashMap<EndpointId, Arc<RwLock<Held>>>>,
    /// Hashes of their names. Events do not name a base model, so any other name stands for one.
    adapters: RwLock<HashSet<u64>>,
}

/// The hashes of a request's prompts, up to each multiple of `stride` tokens.
#[derive(Debug)]
pub(super) struct Prefixes {
    pub(super) stride: usize,
    chains: Vec<Vec<u64>>,
}

impl Prefixes {
    pub(super) fn len(&self) -> usize {
        self.chains.iter().map(Vec::len).sum()
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn seed(adapter: Option<u64>, salt: &str) -> u64 {
    xxh3_64_with_seed(salt.as_bytes(), adapter.unwrap_or(0))
}

impl Exact {
    pub fn new(weights: [f64; TIERS], budget_bytes: usize, speculates: bool) -> Self {
        let (blocks, stride, pods, adapters) = Default::default();
        let max_blocks = budget_bytes / BLOCK_BYTES;
        Self { weights, max_blocks, speculates, blocks, stride, pods, adapters }
    }

    /// Over all pods.
    pub fn size(&self) -> usize {
        self.blocks.load(Relaxed)
    }

    /// `salt` is JSON.
    pub(super) fn hash(&self, tokens: &Tokens, model: &str, salt: &[u8]) -> Prefixes {
        let adapter = self.adapters.read().get(&xxh3_64(model.as_bytes())).copied();
        let seed = seed(adapter, &serde_json::from_slice::<String>(salt).unwrap_or_default());
        let stride = Some(self.stride.load(Relaxed)).filter(|it| *it > 0);
        let stride = stride.unwrap_or(USUAL_BLOCK_TOKENS);
        let link = |prefix: &mut u64, ids: &[[u8; TOKEN_BYTES]]| {
            *prefix = extend(*prefix, ids.iter().copied().map(u32::from_le_bytes));
            Some(*prefix)
        };
        let chain = |it: &[u8]| it.as_chunks().0.chunks_exact(stride).scan(seed, link).collect();
        Prefixes { stride, chains: tokens.prompts().map(chain).collect() }
    }

    /// The strides that each member has, by their worth. `None` where its events cannot tell.
    pub(super) fn look_up<'m>(
        &self,
        prefixes: &Prefixes,
        members: &'m Members,
    ) -> impl Iterator<Item = (&'m Endpoint, Option<u32>)> {
        let pods = self.pods.read();
        let strides = move |pod: &Endpoint| {
            let held = pods.get(&pod.id())?.read();
            let step = held.block_tokens / prefixes.stride;
            let is_aligned = step > 0 && step * prefixes.stride == held.block_tokens;
            let worth = |chain: &Vec<u64>| {
                held.worth(chain.len() / step, |block| chain[(block + 1) * step - 1], &self.weights)
            };
            let blocks: f64 = prefixes.chains.iter().filter(|_| is_aligned).map(worth).sum();
            (blocks > 0.0 || !held.is_in_doubt()).then_some((blocks * step as f64) as u32)
        };
        members.endpoints().iter().map(move |pod| (&**pod, strides(pod)))
    }

    /// Starts afresh on a pod. `is_whole` says that its cache is empty now, so nothing is missed.
    pub fn follow(self: &Arc<Self>, pod: EndpointId, is_whole: bool) -> Feed {
        let mut held = Held::default();
        if !is_whole {
            held.doubt();
        }
        let held = Arc::new(RwLock::new(held));
        self.pods.write().insert(pod, held.clone());
        Feed { exact: self.clone(), pod, held }
    }
}

/// What became of a run of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Kept,
    /// It continues a block that we never heard of.
    Orphaned,
    OverBudget,
}

/// Takes one pod's events. Dropping it forgets them.
pub struct Feed {
    exact: Arc<Exact>,
    pod: EndpointId,
    held: Arc<RwLock<Held>>,
}

impl Feed {
    fn edit<T>(&self, edit: impl FnOnce(&mut Held) -> T) -> T {
        let mut held = self.held.write();
        let before = held.len();
        let outcome = edit(&mut held);
        self.exact.blocks.fetch_add(held.len().wrapping_sub(before), Relaxed);
        outcome
    }

    pub fn store(&self, run: &Stored<'_>) -> Fate {
        let Exact { max_blocks, stride, adapters, .. } = &*self.exact;
        let adapter = run.adapter.map(|name| xxh3_64(name.as_bytes()));
        if let Some(adapter) = adapter.filter(|_| adapters.read().len() < MAX_ADAPTERS) {
            adapters.write().insert(adapter);
        }
        let size = run.tokens.len() / run.hashes.len().max(1);
        let room = max_blocks.saturating_sub(self.exact.size());
        self.edit(|held| {
            // A smaller one is the unfinished end of a block, and is reported again when whole.
            if size < held.block_tokens && !run.tokens.is_empty() {
                return Fate::Kept;
            }
            if size > held.block_tokens {
                held.resize(size);
                stride.store(gcd(stride.load(Relaxed), size), Relaxed);
            }
            if held.store(run, seed(adapter, run.salt), room) {
                return Fate::Kept;
            }
            held.doubt();
            if room < run.hashes.len() { Fate::OverBudget } else { Fate::Orphaned }
        })
    }

    pub fn remove(&self, hashes: &[u64], tier: usize) {
        self.edit(|held| held.remove_all(hashes, tier));
    }

    /// The engine has emptied its cache.
    pub fn clear(&self) {
        drop(self.edit(std::mem::take));
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut pods = self.exact.pods.write();
        // A newer connection may have taken over.
        if pods.get(&self.pod).is_some_and(|it| Arc::ptr_eq(it, &self.held)) {
            pods.remove(&self.pod);
        }
        drop(pods);
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::fixtures::{endpoint, pool};

    #[test]
    fn adapters_past_the_limit_are_not_remembered() {
        let exact = Arc::new(Exact::new([1.0; TIERS], 0, false));
        let feed = exact.follow(endpoint(&pool(1), 1).id(), true);
        for name in (0..=MAX_ADAPTERS).map(|it| it.to_string()) {
            let adapter = Some(name.as_str());
            feed.store(&Stored {
                hashes: &[],
                parent: None,
                tokens: &[],
                tier: 0,
                adapter,
                salt: "",
            });
        }
        assert_eq!(exact.adapters.read().len(), MAX_ADAPTERS);
    }
}
