use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use crate::plugins::PrefixRef;
use crate::pool::{Endpoint, EndpointId};
use crate::schedule::{Context, Need, Scorer, Stamp, rescale};

const SIZE: usize = 1024;

/// Spreads prompts that no pod has cached. They score 1 − rank / (N − 1), with pods that never had
/// one first, and then those that had one longest ago. Any other prompt scores 0.5 everywhere.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct NoHitLru {
    /// How many pods are remembered.
    lru_size: usize,
    prefix_match_info_producer_name: PrefixRef,
    /// No effect.
    prefix_plugin_type: Option<String>,
    /// No effect.
    prefix_plugin_name: Option<String>,
    #[serde(skip)]
    state: Mutex<State>,
}

struct State {
    /// Each pod's latest cold request, by its number.
    latest: LruCache<EndpointId, u64, foldhash::fast::RandomState>,
    requests: u64,
    /// Of the request being picked, which the pick's lock makes the only one.
    is_cold: bool,
}

impl Default for NoHitLru {
    fn default() -> Self {
        let state = State {
            latest: LruCache::unbounded_with_hasher(Default::default()),
            requests: 0,
            is_cold: false,
        };
        Self {
            lru_size: SIZE,
            prefix_match_info_producer_name: PrefixRef::default(),
            prefix_plugin_type: None,
            prefix_plugin_name: None,
            state: state.into(),
        }
    }
}

impl Scorer for NoHitLru {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let matches = context.matches(self.prefix_match_info_producer_name.key());
        let state = &mut *self.state.lock();
        state.is_cold = candidates.iter().all(|endpoint| matches.blocks(endpoint) == 0);
        if !state.is_cold {
            return scores.fill(0.5);
        }
        let mut order: Vec<_> =
            candidates.iter().map(|it| state.latest.peek(&it.id())).zip(0..).collect();
        order.sort_unstable();
        for (rank, (_, index)) in order.into_iter().enumerate() {
            scores[index] = rank as f64;
        }
        context.show_input("turn for a cold prompt", scores);
        rescale(scores, |rank| 1.0 - rank / (candidates.len() - 1).max(1) as f64);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![self.prefix_match_info_producer_name.need()]
    }

    fn picked(&self, _: &Context<'_>, endpoint: &Endpoint) -> Option<Stamp> {
        let State { latest, requests, is_cold } = &mut *self.state.lock();
        if *is_cold {
            *requests += 1;
            latest.put(endpoint.id(), *requests);
            if latest.len() > NonZeroUsize::new(self.lru_size).map_or(SIZE, usize::from) {
                latest.pop_lru();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::pool;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn cold_prompts_go_to_the_pod_that_had_one_longest_ago() {
        let scheduler = scheduler(&pool(3), "{type: no-hit-lru-scorer}");
        assert_eq!(scheduler.scores_for("a"), [1.0, 0.5, 0.0]);
        drop([scheduler.send_to(2, "a"), scheduler.send_to(1, "b"), scheduler.send_to(2, "ax")]);
        assert_eq!(scheduler.scores_for("c"), [0.0, 0.5, 1.0]);
        assert_eq!(scheduler.scores_for("a"), [0.5; 3]);
    }
}
