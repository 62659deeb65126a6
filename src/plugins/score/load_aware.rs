use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, rescale};
use crate::values::NotNegative;

const THRESHOLD: f64 = 128.0;

/// Scores 0.5 × (1 − q / threshold), where q is a pod's waiting requests.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LoadAware {
    /// The queue that scores 0.
    threshold: NotNegative,
}

impl Default for LoadAware {
    fn default() -> Self {
        Self { threshold: NotNegative(THRESHOLD) }
    }
}

impl Scorer for LoadAware {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let threshold = self.threshold.or(THRESHOLD);
        context.measure("waiting requests", candidates, scores, |it| context.load(it).waiting);
        rescale(scores, |waiting| 0.5 * (1.0 - waiting / threshold));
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
    fn the_score_falls_from_a_half_to_zero_at_the_threshold() {
        let pool = measured(&[(0.0, 0.0, 0.0), (32.0, 0.0, 0.0), (200.0, 0.0, 0.0)]);
        assert_eq!(scheduler(&pool, "{type: load-aware-scorer}").scores_for(""), [0.5, 0.375, 0.0]);
        let low = scheduler(&pool, "{type: load-aware-scorer, parameters: {threshold: 40}}");
        assert_eq!(low.scores_for(""), [0.5, 0.1, 0.0]);
    }
}
