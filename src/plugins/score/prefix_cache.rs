use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plugins::PrefixRef;
use crate::pool::Endpoint;
use crate::schedule::{Context, Need, Scorer, rescale};
use crate::values::{Fraction, NotNegative};

const SCALE_TOKENS: f64 = 8192.0;

/// Scores the share of the prompt that a pod has cached. With a weight w, it scores
/// (1 − w) × that share + w × min(1, cached tokens / scale)².
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PrefixCache {
    /// How much a match's length counts, beside its share.
    match_length_weight: Fraction,
    /// The length that scores in full.
    match_length_scale_tokens: NotNegative,
    prefix_match_info_producer_name: PrefixRef,
}

impl Default for PrefixCache {
    fn default() -> Self {
        Self {
            match_length_weight: Fraction(0.0),
            match_length_scale_tokens: NotNegative(SCALE_TOKENS),
            prefix_match_info_producer_name: PrefixRef::default(),
        }
    }
}

impl Scorer for PrefixCache {
    fn score(&self, context: &Context<'_>, candidates: &[&Endpoint], scores: &mut [f64]) {
        let matches = context.matches(self.prefix_match_info_producer_name.key());
        let (weight, scale) =
            (self.match_length_weight.0, self.match_length_scale_tokens.or(SCALE_TOKENS));
        let (total, block) =
            (f64::from(matches.total_blocks.max(1)), f64::from(matches.block_tokens));
        context.measure("cached blocks", candidates, scores, |it| matches.blocks(it).into());
        rescale(scores, |blocks| {
            (1.0 - weight) * blocks / total + weight * (blocks * block / scale).min(1.0).powi(2)
        });
    }

    fn needs(&self) -> Vec<Need<'_>> {
        vec![self.prefix_match_info_producer_name.need()]
    }
}

#[cfg(test)]
mod tests {
    use crate::pool::fixtures::pool;
    use crate::schedule::fixtures::scheduler;

    #[test]
    fn the_cached_share_scores_with_or_without_its_length() {
        for (parameters, expected) in [
            ("{}", [0.75, 0.25, 0.0]),
            ("{matchLengthWeight: 0.5, matchLengthScaleTokens: 128}", [0.875, 0.25, 0.0]),
        ] {
            let scheduler = scheduler(
                &pool(3),
                &format!("{{type: prefix-cache-scorer, parameters: {parameters}}}"),
            );
            drop([
                scheduler.send_to(1, "abcx"),
                scheduler.send_to(2, "axcd"),
                scheduler.send_to(3, "bcd"),
            ]);
            assert_eq!(scheduler.scores_for("abcd"), expected);
        }
    }
}
