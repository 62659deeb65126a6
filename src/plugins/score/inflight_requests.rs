use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, ScoreModels, Scorer, lowest_scores_one};

/// Scores (max − n) / (max − min), where n is a pod's requests in flight. If all are equal, all
/// score 1.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct InflightRequests {
    /// Whether all of a pod's requests count, or only those for this request's model.
    scope: Scope,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Scope {
    #[default]
    Endpoint,
    Model,
}

impl Scorer for InflightRequests {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        match self.scope {
            Scope::Endpoint => context
                .measure("requests in flight", candidates, scores, |it| it.occupancy().into()),
            Scope::Model => context.measure("requests for the model", candidates, scores, |it| {
                context.model_inflight(it).into()
            }),
        }
        lowest_scores_one(scores);
    }

    fn for_models(&self) -> Option<ScoreModels> {
        Some(lowest_scores_one)
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::{leases, pool};
    use crate::schedule::fixtures::{for_model, scheduler};

    const SCORER: &str = "{type: inflight-requests-scorer}";

    #[test]
    fn the_least_loaded_scores_one_and_the_most_loaded_zero() {
        let pool = pool(3);
        let _held = [leases(&pool, 1, "a", 2), leases(&pool, 2, "b", 4), leases(&pool, 3, "a", 10)];
        assert_eq!(scheduler(&pool, SCORER).scores(for_model("a")), [1.0, 0.75, 0.0]);
    }

    #[test]
    fn equal_loads_all_score_one() {
        let pool = pool(2);
        assert_eq!(scheduler(&pool, SCORER).scores_for(""), [1.0, 1.0]);
        let _held = [leases(&pool, 1, "a", 3), leases(&pool, 2, "a", 3)];
        assert_eq!(scheduler(&pool, SCORER).scores_for(""), [1.0, 1.0]);
    }

    #[test]
    fn model_scope_ignores_other_models() {
        let pool = pool(3);
        let _held = [leases(&pool, 1, "a", 1), leases(&pool, 2, "b", 9), leases(&pool, 3, "a", 4)];
        let scorer =
            scheduler(&pool, "{type: inflight-requests-scorer, parameters: {scope: model}}");
        assert_eq!(scorer.scores(for_model("a")), [0.75, 1.0, 0.0]);
        assert_eq!(scorer.scores(for_model("unseen")), [1.0; 3]);
    }
}
