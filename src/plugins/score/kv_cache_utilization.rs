use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, rescale};

/// Scores 1 − the share of a pod's KV cache that is in use.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KvCacheUtilization {}

impl Scorer for KvCacheUtilization {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        context.measure("cache use", candidates, scores, |it| context.load(it).cache_use);
        rescale(scores, |cache_use| 1.0 - cache_use);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![Need::Metrics]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::{leases, measured};
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn free_cache_scores_and_a_new_request_takes_an_average_share() {
        let pool = measured(&[(0.0, 0.0, 0.0), (0.0, 3.0, 0.3), (0.0, 9.0, 1.0)]);
        let scheduler = scheduler(&pool, "{type: kv-cache-utilization-scorer}");
        assert_eq!(scheduler.scores_for(""), [1.0, 0.7, 0.0]);
        let _since = [leases(&pool, 1, "", 2), leases(&pool, 2, "", 2)];
        assert_eq!(scheduler.scores_for(""), [0.98, 0.5, 0.0]);
    }
}
