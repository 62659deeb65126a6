//! Plugins that choose among the scored candidates. They differ only in the key that they rank by.

mod max_score;
mod random;
mod weighted_random;

pub use max_score::MaxScore;
pub use random::Random;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use weighted_random::WeightedRandom;

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Ranking {
    /// How many endpoints to name: the choice, then fallbacks for Envoy's retries. Below 1 means 1.
    max_num_of_endpoints: i64,
}

impl Ranking {
    /// The indexes of the totals with the highest `key`, best first, with ties in the order of `lot`.
    fn top(
        &self,
        totals: &[f64],
        key: impl Fn(f64) -> f64,
        lot: impl Fn(usize) -> u64,
    ) -> Vec<usize> {
        let entries =
            totals.iter().enumerate().map(|(index, &total)| (key(total), lot(index), index));
        let best_first =
            |a: &(f64, u64, usize), b: &(f64, u64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        let index = |(_, _, index)| index;
        match usize::try_from(self.max_num_of_endpoints) {
            Ok(count @ 2..) => {
                let mut entries: Vec<_> = entries.collect();
                entries.sort_unstable_by(best_first);
                entries.into_iter().take(count).map(index).collect()
            }
            _ => entries.min_by(best_first).map(index).into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fallbacks_follow_the_choice_in_order() {
        let top = |count| {
            Ranking { max_num_of_endpoints: count }.top(&[0.2, 0.9, 0.5], |total| total, |_| 0)
        };
        assert_eq!(top(2), [1, 2]);
        assert_eq!(top(9), [1, 2, 0]);
        for below_two in [-3, 0, 1] {
            assert_eq!(top(below_two), [1]);
        }
    }
}
