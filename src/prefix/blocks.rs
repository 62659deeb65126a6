//! A request's block hashes, and how many of them each pod has.

use foldhash::HashMap;

use super::exact::Prefixes;
use super::tree::Tree;
use crate::pool::{CacheId, Endpoint};

/// Smaller blocks would cost more than they tell.
pub(super) const MIN_BLOCK_TOKENS: u32 = 64;

/// A request's prompts for one model, as chains of block hashes.
#[derive(Debug)]
pub struct Blocks {
    pub block_tokens: u32,
    pub chains: Vec<Vec<u64>>,
    /// For the exact index, if there is one and the tokens are real.
    pub(super) real: Option<Prefixes>,
}

impl Blocks {
    pub fn new(block_tokens: u32, chains: Vec<Vec<u64>>) -> Self {
        Self { block_tokens: block_tokens.max(MIN_BLOCK_TOKENS), chains, real: None }
    }

    /// The hash of the first block that no pod has.
    pub fn first_beyond(&self, matches: &Matches) -> Option<u64> {
        let most = matches.by_cache.values().copied().max().unwrap_or(0);
        self.chains.iter().flatten().nth(most as usize).copied()
    }
}

/// How much of a request each pod has.
#[derive(Clone, Debug, Default)]
pub struct Matches {
    pub block_tokens: u32,
    pub total_blocks: u32,
    pub(super) by_cache: HashMap<CacheId, u32>,
}

impl Matches {
    pub(super) fn find(tree: &Tree, blocks: &Blocks, pins: u32) -> Self {
        let add = |mut sum: HashMap<_, _>, more: HashMap<_, _>| {
            more.into_iter().for_each(|(cache, count)| *sum.entry(cache).or_default() += count);
            sum
        };
        Self {
            block_tokens: blocks.block_tokens,
            total_blocks: blocks.chains.iter().map(|chain| chain.len() as u32).sum(),
            by_cache: blocks
                .chains
                .iter()
                .map(|chain| tree.matches(chain, pins))
                .reduce(add)
                .unwrap_or_default(),
        }
    }

    pub fn blocks(&self, endpoint: &Endpoint) -> u32 {
        self.by_cache.get(&endpoint.cache_id()).copied().unwrap_or(0)
    }

    /// May pass the prompt's length, since its last block counts whole.
    pub fn tokens(&self, endpoint: &Endpoint) -> u64 {
        u64::from(self.blocks(endpoint)) * u64::from(self.block_tokens)
    }

    pub fn most_tokens(&self) -> u64 {
        u64::from(self.by_cache.values().copied().max().unwrap_or(0)) * u64::from(self.block_tokens)
    }

    pub fn ratio(&self, endpoint: &Endpoint) -> f64 {
        f64::from(self.blocks(endpoint)) / f64::from(self.total_blocks.max(1))
    }
}
