//! What a request would meet on a pod: the prompts ahead of it, and the room in the cache.

use std::time::Duration;

use super::{Context, DEFAULT_PREFIX, Lookup, NoCandidate, Request};
use crate::pool::{Endpoint, EndpointId, NEGLIGIBLE_TOKENS, prefill_work};
use crate::prefix::Matches;
use crate::values::Key;

/// The cache that each running request is taken to need for its output.
const OUTPUT_TOKENS: u64 = 256;
/// Late binding sends a request once its pod's queue is this short.
const NEARLY_FREE: f64 = 0.1;

/// One walk along the queue.
#[derive(Default)]
pub struct Pass {
    pub now: Duration,
    /// The pod that each request further ahead is being held for, and its work.
    pub held: Vec<(EndpointId, Duration)>,
}

impl Context<'_> {
    /// The tokens of the prompt that each pod has, unless they are too few to matter.
    pub fn cached_tokens(&self) -> impl Fn(&Endpoint) -> u64 {
        let (matches, length) = (self.matches(DEFAULT_PREFIX), self.request.prompt.tokens);
        move |pod| {
            Some(matches.tokens(pod).min(length)).filter(|it| *it >= NEGLIGIBLE_TOKENS).unwrap_or(0)
        }
    }

    /// What this request would add to a pod's backlog.
    pub(super) fn work_on(&self, pod: &Endpoint) -> f64 {
        let (cached, length) = (self.cached_tokens()(pod), self.request.prompt.tokens);
        if length - cached < NEGLIGIBLE_TOKENS { 0.0 } else { prefill_work(cached, length) }
    }

    /// The work of the requests that are being held for `pod`, if any are.
    pub fn held_work(&self, pod: &Endpoint) -> Option<f64> {
        let held = self.request.pass?.held.iter().filter(|(id, _)| *id == pod.id());
        held.map(|(_, work)| work.as_secs_f64()).reduce(|a, b| a + b)
    }

    /// How much of the prompt at least `users` running requests share on each pod.
    pub fn shared_matches(&self, producer: Key, users: u32) -> Matches {
        self.lookup(producer)
            .map(|it| it.producer.index.shared(&it.blocks, users))
            .unwrap_or_default()
    }

    /// The cache tokens that each pod's running requests would hold, with this one among them.
    pub fn cache_needed(&self, pods: &[&Endpoint]) -> Vec<u64> {
        let mut tokens = vec![0; pods.len()];
        if let Some(Lookup { producer, blocks, .. }) = self.lookup(DEFAULT_PREFIX) {
            producer.index.in_use_with(blocks, pods, &mut tokens);
        }
        for (tokens, pod) in tokens.iter_mut().zip(pods) {
            *tokens += OUTPUT_TOKENS * u64::from(pod.occupancy());
        }
        tokens
    }

    /// Whether the engine would keep this request waiting for cache space. Our count is up to date
    /// but rests on estimates, and the engine's is exact but late, so both have to say so.
    fn lacks_room(&self, pod: &Endpoint) -> bool {
        let Some(size) = pod.cache_tokens().filter(|_| pod.occupancy() > 0) else { return false };
        let overflows = |cache_use: f64| {
            let shared = self.shared_matches(DEFAULT_PREFIX, 1).tokens(pod);
            let added = self.request.prompt.tokens.saturating_sub(shared);
            added as f64 > (1.0 - cache_use) * size as f64
        };
        self.cache_needed(&[pod])[0] > size
            && pod.snapshot().and_then(|it| it.cache_use).is_none_or(overflows)
    }

    /// Late binding: a request that would only queue in the engine keeps its choice open.
    pub(super) fn hold_for(&self, pod: &Endpoint) -> Result<(), NoCandidate> {
        let Request { now, hold_until, .. } = self.request;
        if now >= hold_until {
            return Ok(());
        }
        let wait = {
            let backlog = pod.backlog();
            backlog.wait(backlog.pace(), now)
        };
        match wait <= NEARLY_FREE && self.held_work(pod).is_none() && !self.lacks_room(pod) {
            true => Ok(()),
            false => Err(NoCandidate::Held(pod.id(), Duration::from_secs_f64(self.work_on(pod)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::fixtures::{endpoint, pool};
    use crate::pool::{Reading, Snapshot};
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn a_request_is_held_for_room_only_if_our_count_and_the_engines_agree() {
        let is_held = |cache_use, blocks| {
            let scheduler = scheduler(&pool(1), "");
            let load = Snapshot { cache_use, ..Snapshot::default() };
            let reading = Reading { load, cache_tokens: Some(10_000), ..Reading::default() };
            endpoint(&scheduler.pool, 1).record(reading);
            let mut running = scheduler.send_to(1, &"a".repeat(100));
            running.first_token(Duration::ZERO);
            let prompt = scheduler.prompt(&"b".repeat(blocks));
            let request =
                Request { prompt: &prompt, hold_until: Duration::MAX, ..Request::default() };
            matches!(scheduler.try_pick(request), Err(NoCandidate::Held(..)))
        };
        // By our count 6,400 tokens are in use, so 3,840 more do not fit and 1,280 do.
        assert_eq!([Some(0.64), None, Some(0.5)].map(|it| is_held(it, 60)), [true, true, false]);
        assert!(!is_held(Some(1.0), 20));
    }
}
