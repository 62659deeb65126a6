//! One pass of filters, scorers and a picker.

use std::sync::Arc;

use super::{Context, Filter, NoCandidate, Picker, Scorer, Stamp, Trace};
use crate::pool::Endpoint;

/// Which plugin of the config something is.
#[derive(Debug, Default)]
pub struct Identity {
    pub name: String,
    pub r#type: String,
}

/// A plugin in a profile.
pub struct Step<T: ?Sized> {
    pub identity: Arc<Identity>,
    pub plugin: Arc<T>,
}

impl<T: ?Sized> Clone for Step<T> {
    fn clone(&self) -> Self {
        Self { identity: self.identity.clone(), plugin: self.plugin.clone() }
    }
}

/// The plugins that choose an endpoint, in the order that they run.
#[derive(Clone)]
pub struct Profile {
    pub name: String,
    pub filters: Vec<Step<dyn Filter>>,
    /// Each with what its score is multiplied by.
    pub scorers: Vec<(Step<dyn Scorer>, f64)>,
    pub picker: Step<dyn Picker>,
}

/// What the scorers made of the candidates.
pub(super) struct Scores {
    /// Σ weight × score for each candidate.
    pub(super) totals: Vec<f64>,
    /// A row of candidates for each scorer.
    pub(super) by_scorer: Vec<f64>,
    /// Likewise what the scorers went by, if notes are taken.
    pub(super) inputs: Vec<f64>,
}

impl Profile {
    /// The chosen endpoints, best first. There is at least one.
    pub(super) fn run<'a>(
        &self,
        context: &Context<'_>,
        mut candidates: Vec<&'a Endpoint>,
        trace: &mut Trace,
    ) -> Result<Vec<&'a Endpoint>, NoCandidate> {
        if candidates.is_empty() {
            return Err(NoCandidate::Subset);
        }
        let mut before = Vec::new();
        for step in &self.filters {
            trace.note(|_| before.clone_from(&candidates));
            trace.time("Filter", step, |filter| filter.filter(context, &mut candidates));
            trace.note(|notes| notes.filtered(&step.identity.name, &before, &candidates));
            if candidates.is_empty() {
                return Err(if step.plugin.limits_load() {
                    NoCandidate::Busy
                } else {
                    NoCandidate::Filters
                });
            }
        }
        let scores = self.score(context, &candidates, trace);
        if let Some(record) = trace.totals.as_mut().filter(|_| context.is_primary) {
            *record = candidates
                .iter()
                .map(|it| it.destination().to_owned())
                .zip(scores.totals.clone())
                .collect();
        }
        let lots = context.request.prompt.lots(context.request.model);
        let lot = |index: usize| candidates.get(index).map_or(0, |it| lots(it));
        let mut picks =
            trace.time("Picker", &self.picker, |picker| picker.pick(&scores.totals, &lot));
        picks.retain(|index| *index < candidates.len());
        if picks.is_empty() {
            return Err(NoCandidate::Filters);
        }
        trace.note(|notes| notes.picked(context, &candidates, &scores, &picks));
        Ok(picks.into_iter().map(|index| candidates[index]).collect())
    }

    /// There must be a candidate.
    pub(super) fn score(
        &self,
        context: &Context<'_>,
        candidates: &[&Endpoint],
        trace: &mut Trace,
    ) -> Scores {
        let mut totals = vec![0.0; candidates.len()];
        let mut by_scorer = vec![0.0; candidates.len() * self.scorers.len()];
        trace.note(|_| context.inputs.open(by_scorer.len()));
        let rows = by_scorer.chunks_exact_mut(candidates.len());
        for ((step, weight), scores) in self.scorers.iter().zip(rows) {
            trace.time("Scorer", step, |scorer| scorer.score(context, candidates, scores));
            trace.note(|notes| {
                notes.scored(&step.identity.name, *weight, context.inputs.end_row(scores.len()))
            });
            for (total, score) in totals.iter_mut().zip(scores) {
                // Written so that a NaN from a custom scorer counts as 0.
                *score = if *score > 0.0 { score.min(1.0) } else { 0.0 };
                *total += weight * *score;
            }
        }
        Scores { totals, by_scorer, inputs: context.inputs.close() }
    }

    /// Tells the plugins the choice, and gathers what they want on the response.
    pub(super) fn announce(&self, context: &Context<'_>, endpoint: &Endpoint) -> Vec<Stamp> {
        let filters = self.filters.iter().filter_map(|step| step.plugin.picked(context, endpoint));
        filters
            .chain(
                self.scorers.iter().filter_map(|(step, _)| step.plugin.picked(context, endpoint)),
            )
            .collect()
    }
}
