use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ranking;
use crate::schedule::Picker;

/// Picks any candidate, whatever its total.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Random(Ranking);

impl Picker for Random {
    fn pick(&self, totals: &[f64], _: &dyn Fn(usize) -> u64) -> Vec<usize> {
        self.0.top(totals, |_| 0.0, |_| fastrand::u64(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::fixtures::shares;

    #[test]
    fn totals_make_no_difference() {
        assert_eq!(shares(&Random::default(), &[0.0, 9.0, 0.5, 1.0]), [25; 4]);
    }
}
