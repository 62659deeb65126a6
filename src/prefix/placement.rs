//! A running request's place in a prefix index.

use std::sync::Arc;

use super::tree::RunId;
use super::{Blocks, Index};
use crate::pool::{CacheId, Endpoint, Ticket};

/// Keeps a running request's blocks from being evicted, as its engine does.
pub struct Placement {
    index: Arc<Index>,
    cache: CacheId,
    block_tokens: u32,
    ends: Vec<RunId>,
    has_failed: bool,
    /// Tells other replicas what becomes of it.
    ticket: Option<Ticket>,
}

impl Placement {
    /// Notes that the request has gone to `endpoint`.
    pub fn new(
        index: &Arc<Index>,
        blocks: &Blocks,
        endpoint: &Endpoint,
        ticket: Option<Ticket>,
    ) -> Self {
        let (cache, block_tokens) = (endpoint.cache_id(), blocks.block_tokens);
        let capacity = index.capacity(endpoint, block_tokens);
        let tree = &mut index.tree.lock().0;
        let pin = |chain: &Vec<u64>| tree.pin(cache, capacity, chain, index.sizing.budget_bytes);
        let ends = blocks.chains.iter().filter_map(pin).collect();
        Self { index: index.clone(), cache, block_tokens, ends, has_failed: false, ticket }
    }

    /// The engine did not take the prompt, so it will be forgotten.
    pub fn fail(&mut self) {
        self.has_failed = true;
    }

    /// The request was served by `endpoint` instead.
    pub fn move_to(&mut self, endpoint: &Endpoint) {
        self.ticket.iter().for_each(|ticket| ticket.moved(endpoint));
        let (cache, capacity) =
            (endpoint.cache_id(), self.index.capacity(endpoint, self.block_tokens));
        let tree = &mut self.index.tree.lock().0;
        for &end in &self.ends {
            tree.pin_path(cache, capacity, Some(end));
            tree.release(self.cache, end, false);
        }
        self.cache = cache;
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.ticket.take().into_iter().for_each(|ticket| ticket.end(self.has_failed));
        let tree = &mut self.index.tree.lock().0;
        self.ends.iter().for_each(|&end| tree.release(self.cache, end, !self.has_failed));
    }
}
