use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plugins::references::{attribute, given};
use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, range, rescale};
use crate::values::Name;

/// Scores a custom metric, in a line from one end of a range to the other. A pod without it
/// scores 0.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndpointAttribute {
    /// The `attributeKey` of one of the extractor's `customMetrics`.
    attribute_key: Name,
    /// The extractor's name.
    producer: Option<Name>,
    algorithm: Algorithm,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Algorithm {
    /// Which end scores 1.
    r#type: Direction,
    normalization: Option<Normalization>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    LinearLowerIsBetter,
    LinearHigherIsBetter,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Normalization {
    fixed_range: Option<FixedRange>,
    /// The range is that of the candidates' values, which is the default. Write `{}`.
    adaptive_range: Option<crate::plugins::NoParameters>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FixedRange {
    #[serde(default)]
    min: f64,
    max: f64,
}

impl EndpointAttribute {
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match &self.algorithm.normalization {
            Some(Normalization { fixed_range: Some(_), adaptive_range: Some(_) }) => {
                Err("takes `fixedRange` or `adaptiveRange`, not both")
            }
            Some(Normalization { fixed_range: Some(FixedRange { min, max }), .. })
                if min >= max =>
            {
                Err("needs `fixedRange.min` below `max`")
            }
            _ => Ok(()),
        }
    }
}

impl Scorer for EndpointAttribute {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let read = attribute(&self.attribute_key);
        context.measure("custom metric", candidates, scores, |it| read(it).unwrap_or(f64::NAN));
        let (min, max) =
            match self.algorithm.normalization.as_ref().and_then(|it| it.fixed_range.as_ref()) {
                Some(FixedRange { min, max }) => (*min, *max),
                None => range(scores.iter().copied().filter(|it| !it.is_nan())),
            };
        rescale(scores, |value| match self.algorithm.r#type {
            _ if value.is_nan() => 0.0,
            _ if min == max => 1.0,
            Direction::LinearHigherIsBetter => (value - min) / (max - min),
            Direction::LinearLowerIsBetter => (max - value) / (max - min),
        });
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![Need::Attribute(&self.attribute_key, given(&self.producer))]
    }
}

#[cfg(test)]
pub(in crate::plugins) mod tests {
    use crate::pool::Reading;
    use crate::pool::fixtures::{endpoint, pool};
    use crate::schedule::Scheduler;
    use crate::schedule::fixtures::scheduler;
    use crate::values::Key;

    /// Three pods whose `heat` is 10, 20 and 50, and a fourth without it.
    pub(in crate::plugins) fn with_heat(plugin: &str) -> Scheduler {
        let pool = pool(4);
        for (port, heat) in (1..).zip([10.0, 20.0, 50.0]) {
            endpoint(&pool, port).record(Reading {
                attributes: vec![(Key::of("heat"), heat)],
                ..Default::default()
            });
        }
        let engine = "{name: vllm, customMetrics: [{attributeKey: heat, metricSpec: gpu_heat}]}";
        scheduler(
            &pool,
            &format!(
                "{plugin}, {{type: core-metrics-extractor, parameters: {{engineConfigs: [{engine}]}}}}"
            ),
        )
    }

    #[test]
    fn values_score_along_their_own_range_or_a_fixed_one() {
        for (algorithm, expected) in [
            ("type: linear_lower_is_better", [1.0, 0.75, 0.0, 0.0]),
            (
                "type: linear_higher_is_better, normalization: {adaptiveRange: {}}",
                [0.0, 0.25, 1.0, 0.0],
            ),
            (
                "type: linear_higher_is_better, normalization: {fixedRange: {min: 0, max: 40}}",
                [0.25, 0.5, 1.0, 0.0],
            ),
        ] {
            let plugin = format!(
                "{{type: endpoint-attribute-scorer, parameters: {{attributeKey: heat, algorithm: {{{algorithm}}}}}}}"
            );
            assert_eq!(with_heat(&plugin).scores_for(""), expected);
        }
    }
}
