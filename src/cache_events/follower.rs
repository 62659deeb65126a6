//! Applies one pod's numbered batches in order, and notices those that are missing.

use super::Subscription;
use super::extra_keys::ExtraKey;
use super::wire::{self, Event, Kind};
use crate::pool::EndpointId;
use crate::prefix::{Fate, Feed, Stored, medium_token};

/// The kinds of attention whose blocks make a prefix reusable.
const WHOLE_CONTEXT: [&str; 3] = ["full_attention", "mla_attention", "sink_full_attention"];

/// What there is to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    Orphaned,
    OverBudget,
    Malformed,
    Gap,
    Restart,
    UnknownPod,
}

impl Outcome {
    /// In the variants' order.
    pub(super) const LABELS: [&str; 7] =
        ["applied", "orphaned", "over_budget", "malformed", "gap", "restart", "unknown_pod"];
}

pub struct Follower<'a> {
    subscription: &'a Subscription,
    pod: EndpointId,
    count: &'a (dyn Fn(Outcome) + Sync),
    /// `None` until a batch has come, and after one is lost.
    feed: Option<Feed>,
    next: u64,
    last_live: Option<u64>,
    /// A bit for each cache group of another kind of attention. Removals give only the number.
    other_groups: u64,
}

impl<'a> Follower<'a> {
    pub fn new(
        subscription: &'a Subscription,
        pod: EndpointId,
        count: &'a (dyn Fn(Outcome) + Sync),
    ) -> Self {
        Self { subscription, pod, count, feed: None, next: 0, last_live: None, other_groups: 0 }
    }

    /// Notes a batch from the live socket. Returns where a replay has to start, if some are missing.
    pub(super) fn announce(&mut self, number: u64) -> Option<u64> {
        if self.last_live.replace(number) >= Some(number) {
            (self.count)(Outcome::Restart);
            (self.feed, self.next, self.other_groups) = (None, 0, 0);
        }
        (number > self.next).then_some(self.next)
    }

    /// Takes a batch, live or replayed.
    pub fn take(&mut self, number: u64, payload: &[u8]) {
        if number < self.next {
            return;
        }
        // A missed removal would steer requests to blocks that have gone.
        if number > self.next && self.feed.take().is_some() {
            (self.count)(Outcome::Gap);
        }
        self.next = number.saturating_add(1);
        let feed = self.feed.take();
        let feed = feed.unwrap_or_else(|| self.subscription.exact.follow(self.pod, number == 0));
        let mut removals = Removals::default();
        let outcome = wire::read(payload, &mut |event| {
            let outcome = self.apply(&feed, &mut removals, event);
            (self.count)(outcome);
        });
        removals.flush(&feed);
        match outcome {
            Ok(()) => self.feed = Some(feed),
            Err(_) => (self.count)(Outcome::Malformed),
        }
    }

    fn apply(&mut self, feed: &Feed, removals: &mut Removals, mut event: Event<'_>) -> Outcome {
        let group = event.group.map_or(0, |it| 1 << (it % 64));
        if event.attention.is_some_and(|it| !WHOLE_CONTEXT.contains(&it)) {
            self.other_groups |= group;
        }
        if self.other_groups & group != 0 || event.locality == Some("REMOTE") {
            return Outcome::Applied;
        }
        let tier = self.subscription.tier(event.medium.unwrap_or("gpu"));
        if event.kind != Kind::BlockRemoved || tier != removals.tier {
            removals.flush(feed);
            removals.tier = tier;
        }
        match event.kind {
            Kind::BlockStored => return store(feed, &mut event, tier),
            Kind::BlockRemoved => removals.hashes.append(&mut event.hashes),
            Kind::AllBlocksCleared => feed.clear(),
            Kind::Other => {}
        }
        Outcome::Applied
    }
}

/// vLLM evicts in one event for each block, and the index is faster with a run of them.
#[derive(Default)]
struct Removals {
    hashes: Vec<u64>,
    tier: usize,
}

impl Removals {
    fn flush(&mut self, feed: &Feed) {
        if !self.hashes.is_empty() {
            feed.remove(&std::mem::take(&mut self.hashes), self.tier);
        }
    }
}

fn store(feed: &Feed, event: &mut Event<'_>, tier: usize) -> Outcome {
    let Event { hashes, parent, tokens, block_size, extra_keys, .. } = event;
    if !tokens.is_empty() && Some(tokens.len()) != hashes.len().checked_mul(*block_size) {
        return Outcome::Malformed;
    }
    for &(block, key) in &extra_keys.0 {
        if let ExtraKey::Medium(hash, offset) = key
            && let Some(block) = tokens.chunks_mut((*block_size).max(1)).nth(block)
            && let Some(token) = usize::try_from(offset).ok().and_then(|it| block.get_mut(it))
        {
            *token = medium_token(hash.as_bytes());
        }
    }
    // An adapter's name comes before the salt.
    let salt = extra_keys.0.iter().skip(event.adapter.is_some().into()).find_map(|it| match it {
        (0, ExtraKey::Text(salt)) => Some(*salt),
        _ => None,
    });
    // No request names an adapter by its number, so these match none.
    let adapter = event.adapter.or(event.adapter_id.map(|_| "\0"));
    let salt = salt.unwrap_or_default();
    match feed.store(&Stored { hashes, parent: *parent, tokens, tier, adapter, salt }) {
        Fate::Kept => Outcome::Applied,
        Fate::Orphaned => Outcome::Orphaned,
        Fate::OverBudget => Outcome::OverBudget,
    }
}

#[cfg(test)]
mod tests;
