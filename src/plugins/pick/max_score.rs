use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ranking;
use crate::schedule::Picker;

/// Picks the highest total, with ties broken by a hash of what no pod has cached of the prompt,
/// or else at random.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct MaxScore(Ranking);

impl Picker for MaxScore {
    fn pick(&self, totals: &[f64], lot: &dyn Fn(usize) -> u64) -> Vec<usize> {
        self.0.top(totals, |total| total, lot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::fixtures::shares;

    #[test]
    fn the_highest_total_wins_and_ties_share_evenly() {
        assert_eq!(shares(&MaxScore::default(), &[0.2, 0.9, 0.89]), [0, 100, 0]);
        assert_eq!(shares(&MaxScore::default(), &[1.0, 1.0, 0.5, 1.0, 1.0]), [25, 25, 0, 25, 25]);
    }
}
