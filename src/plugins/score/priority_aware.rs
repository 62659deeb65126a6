use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pool::Endpoint;
use crate::schedule::{Context, Scorer, lowest_scores_one};
use crate::values::Text;

/// Takes a pod's delay to be (1 + rivals) / speed, and scores the lowest 1 and the highest 0. An
/// ordinary request's rivals are all that are in flight there. One with a priority above 0 has only
/// those of its priority or higher, which holds if the engine [lets it pass](policies.md#priority).
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PriorityAware {
    /// The pod label with its speed. Without a number above 0 there, the speed is 1.
    speed_label: Text,
}

impl Default for PriorityAware {
    fn default() -> Self {
        Self { speed_label: Text("podpick.dev/speed".into()) }
    }
}

impl Scorer for PriorityAware {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let priority = context.request.priority;
        context.measure("relative delay", candidates, scores, |endpoint| {
            let rivals = match priority {
                1.. => context
                    .shares(endpoint)
                    .iter()
                    .filter(|it| it.priority >= priority)
                    .map(|it| it.requests)
                    .sum(),
                _ => endpoint.occupancy(),
            };
            let speed =
                endpoint.labels().get(&self.speed_label.0).and_then(|it| it.parse::<f64>().ok());
            (1.0 + f64::from(rivals))
                / speed.filter(|it| it.is_normal() && *it > 0.0).unwrap_or(1.0)
        });
        lowest_scores_one(scores);
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::{address, labelled};
    use crate::schedule::fixtures::scheduler;
    use crate::schedule::{Request, Subset};

    #[test]
    fn a_prioritized_request_sees_only_its_equals_and_betters() {
        let pool =
            labelled(&["podpick.dev/speed: 4", "podpick.dev/speed: 2", "podpick.dev/speed: fast"]);
        let scheduler = scheduler(&pool, "{type: priority-aware-scorer}");
        let at = |priority| Request { priority, ..Default::default() };
        let on_the_fastest = |priority| {
            scheduler.try_pick(Request { subset: Some(&Subset::of(address(1))), ..at(priority) })
        };
        let _held = [0, 0, 0, 0, -1, 1, 1].map(on_the_fastest);
        // The delays on the others are 0.5 and 1. On the fastest they are 2, 0.75 and 0.25.
        assert_eq!(scheduler.scores(at(0)), [0.0, 1.0, 0.667]);
        assert_eq!(scheduler.scores(at(-1)), [0.0, 1.0, 0.667]);
        assert_eq!(scheduler.scores(at(1)), [0.5, 1.0, 0.0]);
        assert_eq!(scheduler.scores(at(2)), [1.0, 0.667, 0.0]);
    }
}
