use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, lowest_scores_one};

/// Scores (max − r) / (max − min), where r is the requests that a pod's engine is running.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunningRequests {}

impl Scorer for RunningRequests {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        context.measure("running requests", candidates, scores, |it| context.load(it).running);
        lowest_scores_one(scores);
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![Need::Metrics]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::measured;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn the_fewest_running_scores_one() {
        let pool = measured(&[(9.0, 1.0, 0.0), (0.0, 5.0, 0.0), (0.0, 2.0, 0.0)]);
        assert_eq!(
            scheduler(&pool, "{type: running-requests-size-scorer}").scores_for(""),
            [1.0, 0.0, 0.75]
        );
    }
}
