use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, lowest_scores_one_over};

/// Requests that no engine has reported may well be running. It takes this many to count as fully
/// worse, so that one of them does not outweigh a cached prefix.
const UNCONFIRMED_SPAN: f64 = 8.0;

/// Scores (max − q) / (max − min), where q is a pod's waiting requests. While the engines all
/// report the same queue, max − min counts as at least 8.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {}

impl Scorer for Queue {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let (mut first, mut engines_differ) = (None, false);
        context.measure("waiting requests", candidates, scores, |endpoint| {
            let snapshot = context.snapshot(endpoint);
            engines_differ |= *first.get_or_insert(snapshot.waiting) != snapshot.waiting;
            snapshot.corrected(endpoint.inflight()).waiting
        });
        lowest_scores_one_over(scores, if engines_differ { 0.0 } else { UNCONFIRMED_SPAN });
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![Need::Metrics]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::{endpoint, leases, measured};
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn the_shortest_queue_scores_one_and_the_longest_zero() {
        let pool = measured(&[(2.0, 0.0, 0.0), (4.0, 0.0, 0.0), (10.0, 0.0, 0.0)]);
        let scheduler = scheduler(&pool, "{type: queue-scorer}");
        assert_eq!(scheduler.scores_for(""), [1.0, 0.75, 0.0]);
        let _since = leases(&pool, 1, "", 5);
        assert_eq!(scheduler.scores_for(""), [0.5, 1.0, 0.0]);
    }

    #[test]
    fn requests_that_no_engine_has_confirmed_weigh_less() {
        let pool = measured(&[(0.0, 0.0, 0.0); 3]);
        let _since = [leases(&pool, 1, "", 1), leases(&pool, 2, "", 4)];
        assert_eq!(scheduler(&pool, "{type: queue-scorer}").scores_for(""), [0.875, 0.5, 1.0]);
    }

    #[test]
    fn an_unmeasured_pod_is_taken_for_an_average_one() {
        let pool = measured(&[(2.0, 0.0, 0.0), (6.0, 0.0, 0.0), (0.0, 0.0, 0.0)]);
        endpoint(&pool, 3).mark_unmeasured();
        assert_eq!(scheduler(&pool, "{type: queue-scorer}").scores_for(""), [1.0, 0.0, 0.5]);
    }
}
