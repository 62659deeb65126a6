use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plugins::LoadRef;
use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, rescale};
use crate::values::NotNegative;

const THRESHOLD: f64 = 4_194_304.0;

/// Scores 1 − t / queueThresholdTokens, where t is a pod's tokens in flight with this request's.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TokenLoad {
    /// The load that scores 0.
    queue_threshold_tokens: NotNegative,
    in_flight_load_producer_name: LoadRef,
}

impl Default for TokenLoad {
    fn default() -> Self {
        Self {
            queue_threshold_tokens: NotNegative(THRESHOLD),
            in_flight_load_producer_name: LoadRef::default(),
        }
    }
}

impl Scorer for TokenLoad {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let (threshold, charge) =
            (self.queue_threshold_tokens.or(THRESHOLD), context.token_charge());
        context.measure("tokens in flight", candidates, scores, |it| {
            (it.inflight_tokens() + charge(it)) as f64
        });
        rescale(scores, |tokens| 1.0 - tokens / threshold);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![self.in_flight_load_producer_name.need(), Need::Tokens]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::pool;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn uncached_tokens_count_until_the_first_token() {
        let scorer = "{type: token-load-scorer, parameters: {queueThresholdTokens: 640}}";
        let scheduler =
            scheduler(&pool(3), &format!("{scorer}, {{type: approx-prefix-cache-producer}}"));
        let (mut first, _second) = (scheduler.send_to(1, "abc"), scheduler.send_to(2, "xyzxyzxyz"));
        assert_eq!(scheduler.scores_for("abcd"), [0.6, 0.0, 0.6]);
        first.first_token(Default::default());
        assert_eq!(scheduler.scores_for("abcd"), [0.9, 0.0, 0.6]);
    }
}
