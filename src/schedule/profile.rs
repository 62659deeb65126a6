//! One pass of filters, scorers and a picker.

use std::sync::Arc;

use super::{Context, Filter, Picker, Scorer};
use crate::pool::Endpoint;

/// A scorer and what its score is multiplied by.
pub struct WeightedScorer {
    pub scorer: Arc<dyn Scorer>,
    pub weight: f64,
}

/// The plugins that choose an endpoint, in the order that they run.
pub struct Profile {
    pub filters: Vec<Arc<dyn Filter>>,
    pub scorers: Vec<WeightedScorer>,
    pub picker: Arc<dyn Picker>,
}

impl Profile {
    /// The chosen endpoints, best first. Empty if the filters leave none.
    pub(super) fn run<'a>(
        &self,
        context: &Context<'_>,
        mut candidates: Vec<&'a Endpoint>,
    ) -> Vec<&'a Endpoint> {
        for filter in &self.filters {
            filter.filter(context, &mut candidates);
            if candidates.is_empty() {
                return candidates;
            }
        }
        let picks = self.picker.pick(&self.totals(context, &candidates));
        picks.into_iter().filter_map(|index| candidates.get(index).copied()).collect()
    }

    /// Σ weight × score for each candidate.
    pub(super) fn totals(&self, context: &Context<'_>, candidates: &[&Endpoint]) -> Vec<f64> {
        let mut totals = vec![0.0; candidates.len()];
        let mut scores = totals.clone();
        for WeightedScorer { scorer, weight } in &self.scorers {
            scores.fill(0.0);
            scorer.score(context, candidates, &mut scores);
            for (total, score) in totals.iter_mut().zip(&scores) {
                // Written so that a NaN from a custom scorer counts as 0.
                *total += if *score > 0.0 { weight * score.min(1.0) } else { 0.0 };
            }
        }
        totals
    }
}
