use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::prefix::{Index, Sizing};
use crate::values::Quantity;

const CAPACITY: usize = 31_250;

/// Remembers which prompts went to which pod, as a guess at what each has cached. It forgets a
/// pod that has left or restarted, and a request that failed.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ApproxPrefix {
    /// Take the block size, and each pod's capacity, from the engines' metrics where they have them.
    auto_tune: bool,
    /// A size below 64 counts as 64.
    block_size_tokens: u32,
    /// How much of a request is matched. It is never more than 2,000,000 tokens.
    max_prefix_tokens_to_match: usize,
    /// The same in blocks, if the one above is 0. If both are 0, all of it is, up to that cap.
    max_prefix_blocks_to_match: usize,
    /// The blocks that are remembered for each pod.
    lru_capacity_per_server: usize,
    /// The memory for the whole index. Past it, the oldest prompts of any pod are forgotten.
    max_bytes: Quantity,
}

impl Default for ApproxPrefix {
    fn default() -> Self {
        Self {
            auto_tune: true,
            block_size_tokens: 16,
            max_prefix_tokens_to_match: 131_072,
            max_prefix_blocks_to_match: 2048,
            lru_capacity_per_server: CAPACITY,
            max_bytes: Quantity(128 << 20),
        }
    }
}

impl ApproxPrefix {
    pub(super) fn whole_prompts() -> Self {
        Self { max_prefix_tokens_to_match: 0, max_prefix_blocks_to_match: 0, ..Self::default() }
    }

    pub(crate) fn index(&self) -> Index {
        let in_blocks =
            self.max_prefix_blocks_to_match.saturating_mul(self.block_size_tokens.max(64) as usize);
        let or = |value: usize, otherwise| if value > 0 { value } else { otherwise };
        Index::new(Sizing {
            follows_engines: self.auto_tune,
            block_tokens: self.block_size_tokens,
            max_tokens: or(self.max_prefix_tokens_to_match, or(in_blocks, usize::MAX)),
            blocks_per_pod: or(self.lru_capacity_per_server, CAPACITY),
            budget_bytes: self.max_bytes.0.try_into().unwrap_or(usize::MAX),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::Reading;
    use crate::pool::fixtures::{address, endpoint, pool, spec};
    use crate::schedule::Scheduler;
    use crate::schedule::fixtures::scheduler;

    fn with(parameters: &str) -> Scheduler {
        scheduler(
            &pool(2),
            &format!(
                "{{type: prefix-cache-scorer}}, {{type: approx-prefix-cache-producer, parameters: {{{parameters}}}}}"
            ),
        )
    }

    #[test]
    fn a_failure_a_restart_and_a_departure_are_forgotten() {
        let scheduler = with("");
        scheduler.send_to(1, "ab").respond(500);
        assert_eq!(scheduler.scores_for("ab"), [0.0, 0.0]);

        drop([scheduler.send_to(1, "ab"), scheduler.send_to(2, "ab")]);
        endpoint(&scheduler.pool, 1).forget_cache();
        assert_eq!(scheduler.scores_for("ab"), [0.0, 1.0]);

        scheduler.pool.replace(vec![spec(1)]);
        scheduler.prompt("ab");
        assert_eq!(scheduler.plan.prefix_producers[0].index.size(), 0);
    }

    #[test]
    fn a_prompt_follows_its_request_to_the_pod_that_served() {
        let scheduler = with("");
        scheduler.send_to(1, "ab").served_by(address(2), Default::default());
        assert_eq!(scheduler.scores_for("ab"), [0.0, 1.0]);
    }

    #[test]
    fn the_engines_capacity_is_converted_to_our_blocks() {
        for (parameters, expected) in [
            ("", 0.5),
            ("autoTune: false", 1.0),
            ("autoTune: false, lruCapacityPerServer: 1", 0.25),
        ] {
            let scheduler = with(parameters);
            let reading = Reading {
                block_tokens: Some(16),
                cache_tokens: Some(8 * 16),
                ..Default::default()
            };
            endpoint(&scheduler.pool, 1).record(reading);
            drop(scheduler.send_to(1, "abcd"));
            assert_eq!(scheduler.scores_for("abcd"), [expected, 0.0], "{parameters}");
        }
    }

    #[test]
    fn only_the_start_of_a_long_prompt_is_matched() {
        for parameters in
            ["maxPrefixTokensToMatch: 128", "maxPrefixTokensToMatch: 0, maxPrefixBlocksToMatch: 2"]
        {
            let scheduler = with(parameters);
            drop(scheduler.send_to(1, "abcd"));
            assert_eq!(scheduler.scores_for("abxy"), [1.0, 0.0]);
        }
    }
}
