use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plugins::LoadRef;
use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, range, rescale};
use crate::values::Fraction;

/// Scores 1 for an idle pod, and otherwise maxBusyScore × (max − n) / max, where n is its requests
/// in flight.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ActiveRequest {
    /// A pod with no more requests than this is idle.
    idle_threshold: u32,
    /// What a busy pod's score is multiplied by.
    max_busy_score: Fraction,
    /// No effect: a count ends with its stream.
    request_timeout: Option<String>,
    in_flight_load_producer_name: LoadRef,
}

impl Default for ActiveRequest {
    fn default() -> Self {
        Self {
            idle_threshold: 0,
            max_busy_score: Fraction(1.0),
            request_timeout: None,
            in_flight_load_producer_name: LoadRef::default(),
        }
    }
}

impl Scorer for ActiveRequest {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        context.measure("requests in flight", candidates, scores, |it| it.occupancy().into());
        let (_, max) = range(scores.iter().copied());
        rescale(scores, |count| match count <= self.idle_threshold.into() {
            true => 1.0,
            false => self.max_busy_score.0 * (max - count) / max,
        });
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![self.in_flight_load_producer_name.need()]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::{leases, pool};
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn busy_pods_score_by_their_distance_from_the_busiest() {
        let pool = pool(3);
        let _held = [leases(&pool, 1, "", 2), leases(&pool, 2, "", 6), leases(&pool, 3, "", 8)];
        assert_eq!(
            scheduler(&pool, "{type: active-request-scorer}").scores_for(""),
            [0.75, 0.25, 0.0]
        );
        let tuned =
            "{type: active-request-scorer, parameters: {idleThreshold: 2, maxBusyScore: 0.5}}";
        assert_eq!(scheduler(&pool, tuned).scores_for(""), [1.0, 0.125, 0.0]);
    }
}
