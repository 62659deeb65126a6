//! One pass of filters, scorers and a picker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Context, Filter, NoCandidate, Picker, Scorer, Stamp};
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

/// What happened during a pick, to be recorded once the lock is free.
#[derive(Default)]
pub struct Trace {
    /// llm-d's name for the kind of each step that ran, and the time that it took.
    pub steps: Vec<(&'static str, Arc<Identity>, Duration)>,
    /// The destination's candidates and their totals, if this starts as `Some`.
    pub totals: Option<Vec<(String, f64)>>,
}

impl Trace {
    fn time<P: ?Sized, T>(
        &mut self,
        kind: &'static str,
        step: &Step<P>,
        run: impl FnOnce(&P) -> T,
    ) -> T {
        let start = Instant::now();
        let outcome = run(&step.plugin);
        self.steps.push((kind, step.identity.clone(), start.elapsed()));
        outcome
    }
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
        for step in &self.filters {
            trace.time("Filter", step, |filter| filter.filter(context, &mut candidates));
            if candidates.is_empty() {
                return Err(if step.plugin.limits_load() {
                    NoCandidate::Busy
                } else {
                    NoCandidate::Filters
                });
            }
        }
        let totals = self.totals(context, &candidates, trace);
        if let Some(record) = trace.totals.as_mut().filter(|_| context.is_primary) {
            *record = candidates
                .iter()
                .map(|it| it.destination().to_owned())
                .zip(totals.clone())
                .collect();
        }
        let lots = context.request.prompt.lots(context.request.model);
        let lot = |index: usize| candidates.get(index).map_or(0, |it| lots(it));
        let picks = trace.time("Picker", &self.picker, |picker| picker.pick(&totals, &lot));
        let ranked: Vec<_> =
            picks.into_iter().filter_map(|index| candidates.get(index).copied()).collect();
        if ranked.is_empty() { Err(NoCandidate::Filters) } else { Ok(ranked) }
    }

    /// Σ weight × score for each candidate.
    pub(super) fn totals(
        &self,
        context: &Context<'_>,
        candidates: &[&Endpoint],
        trace: &mut Trace,
    ) -> Vec<f64> {
        let mut totals = vec![0.0; candidates.len()];
        let mut scores = totals.clone();
        for (step, weight) in &self.scorers {
            scores.fill(0.0);
            trace.time("Scorer", step, |scorer| scorer.score(context, candidates, &mut scores));
            for (total, score) in totals.iter_mut().zip(&scores) {
                // Written so that a NaN from a custom scorer counts as 0.
                *total += if *score > 0.0 { weight * score.min(1.0) } else { 0.0 };
            }
        }
        totals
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
