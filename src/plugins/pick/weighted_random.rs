use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ranking;
use crate::schedule::Picker;

/// Picks with a chance in proportion to the total. Totals of 0 or less come last.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct WeightedRandom(Ranking);

impl Picker for WeightedRandom {
    fn pick(&self, totals: &[f64], _: &dyn Fn(usize) -> u64) -> Vec<usize> {
        // Ranking by ln(u) / weight draws without replacement (Efraimidis and Spirakis).
        let key =
            |total| if total > 0.0 { fastrand::f64().ln() / total } else { f64::NEG_INFINITY };
        self.0.top(totals, key, |_| fastrand::u64(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::fixtures::shares;

    #[test]
    fn chances_follow_the_totals() {
        assert_eq!(
            shares(&WeightedRandom::default(), &[0.5, 0.0, 1.5, 3.0, -1.0]),
            [10, 0, 30, 60, 0]
        );
    }

    #[test]
    fn without_a_positive_total_the_draw_is_even() {
        assert_eq!(shares(&WeightedRandom::default(), &[0.0, -1.0]), [50, 50]);
    }
}
